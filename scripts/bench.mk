# The benchmarks. Each prints its verdicts. ROUNDS=N sets the length of those of `bench-speed`, `bench-asleep`, `bench-cuda`, `bench-host` and
# `bench-drawing`, and ARGS=--help lists the options of those in Python.
SPEED_BENCHMARKS := $(addprefix bench-,launch threads tinygrad pyopencl pyopencl-fresh empty startup long-run stacks)
.PHONY: $(SPEED_BENCHMARKS) bench bench-speed bench-asleep bench-budget bench-cuda bench-drawing bench-host bench-python bench-pytorch bench-small bench-stalls bench-traces lint-benches

NULL_DRIVER_PROGRAMS := target/launch_cost target/python_cost.so target/scale_worker
OPENCL_PROGRAMS := target/armed_cost target/empty_worker
WITH_LIBUNWIND := -I$(CLIENTS)/include $(CLIENTS)/lib/libunwind.so -Wl,-rpath,$(CLIENTS)/lib -ldl -pthread

$(NULL_DRIVER_PROGRAMS): benches/null_driver.h $(POCL)/.done
target/launch_cost target/python_cost.so: benches/launches.h benches/stacks.h $(CLIENTS)/.done
target/launch_cost: BENCH_FLAGS = $(WITH_LIBUNWIND)
target/python_cost.so: BENCH_FLAGS = -shared -fPIC $(WITH_LIBUNWIND)
target/scale_worker: BENCH_FLAGS = -ldl
$(OPENCL_PROGRAMS): tests/programs/common.h $(POCL)/.done
$(OPENCL_PROGRAMS): BENCH_FLAGS = $(POCL)/lib/libOpenCL.so -Wl,-rpath,$(POCL)/lib

BENCH_PROGRAMS := $(NULL_DRIVER_PROGRAMS) $(OPENCL_PROGRAMS) target/startup_cost target/cuda_cost
$(BENCH_PROGRAMS): benches/rounds.h
$(filter-out %.so,$(BENCH_PROGRAMS)): target/%: benches/%.c
target/python_cost.so: benches/python_cost.c
$(BENCH_PROGRAMS):
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $(filter %.c,$^) -o $@ $(BENCH_FLAGS) -lm

CUDA := $(DEPS)/cuda/13/nvidia/cu13
TEST_CUDA := tests/programs/cuda
SIMULATED := target/simulated-cuda
CUDA_CC = mkdir -p $(@D) && $(CC) $(CFLAGS) -pthread -isystem $(CUDA)/include $(filter %.c %.so.1,$^) -o $@
CUDA_HEADERS := $(wildcard $(TEST_CUDA)/*.h) $(call installed,cuda/13)

$(SIMULATED)/libcuda.so.1: $(wildcard $(TEST_CUDA)/driver*.c) $(CUDA_HEADERS)
	$(CUDA_CC) -shared -fPIC -Wl,-soname,$(@F)
$(SIMULATED)/libcupti.so.13: $(wildcard $(TEST_CUDA)/cupti*.c) $(SIMULATED)/libcuda.so.1 $(CUDA_HEADERS)
	$(CUDA_CC) -shared -fPIC -Wl,-soname,$(@F),-Bsymbolic -DREAL_CUPTI='"$(CUDA)/lib/$(@F)"'
$(SIMULATED)/compile: $(TEST_CUDA)/compile.c $(CUDA_HEADERS)
	$(CUDA_CC) $(CUDA)/lib/libnvrtc.so.13 -Wl,--disable-new-dtags,-rpath,$(CUDA)/lib
$(SIMULATED)/kernels.cubin: benches/cuda_kernels.cu $(SIMULATED)/compile
	$(SIMULATED)/compile $< $@ -arch=sm_90
$(SIMULATED)/worker: benches/cuda_worker.c benches/cuda_subscriber.h benches/cuda_turns.h benches/rounds.h benches/stacks.h \
		$(SIMULATED)/libcuda.so.1 $(SIMULATED)/libcupti.so.13
	$(CUDA_CC) -I$(TEST_CUDA) $(SIMULATED)/libcupti.so.13 -Wl,-rpath,'$$ORIGIN'
target/cuda_cost: benches/cuda_turns.h

lint: lint-benches
lint-benches: $(BENCH_PROGRAMS) $(SIMULATED)/worker

BENCH_OPTIONS = $(if $(ROUNDS),--rounds $(ROUNDS))
ON_POCL := OCL_ICD_VENDORS=$(POCL)/etc/OpenCL/vendors POCL_CACHE_DIR=$(DEPS)/kernel-cache
WITH_MODELS := HF_HUB_CACHE=$(DEPS)/models HF_HUB_OFFLINE=1
# For the loader, and for the newer C++ library that PoCL needs.
PYTHON_ON_POCL := $(ON_POCL) LD_LIBRARY_PATH=$(POCL)/lib
RECORD_BENCH := rm -rf target/bench-run && $(BUILD)/aiflame record -o target/bench-run --log quiet
SHOW_RECORDED := $(PYTHON) benches/recorded.py $(BUILD)/aiflame target/bench-run

# One at a time, whatever --jobs says.
bench:
	$(MAKE) --jobs=1 bench-asleep bench-launch

bench-speed:
	$(MAKE) --jobs=1 $(SPEED_BENCHMARKS)

bench-asleep: build target/launch_cost target/armed_cost $(call installed,intel-opencl)
	$(RECORD_BENCH) --start manual -- target/launch_cost $(BENCH_OPTIONS) asleep
	$(ON_POCL) target/armed_cost $(BENCH_OPTIONS)
	OCL_ICD_VENDORS=$(DEPS)/intel-opencl/lib/libintelocl.so target/armed_cost $(BENCH_OPTIONS)

bench-launch: build target/launch_cost
	$(RECORD_BENCH) -- target/launch_cost $(BENCH_OPTIONS)
	@$(SHOW_RECORDED)
	@echo "distinct stacks:" $$($(BUILD)/aiflame report target/bench-run --view launches --format folded | wc -l)
	$(RECORD_BENCH) -- target/launch_cost $(BENCH_OPTIONS) new
	@$(SHOW_RECORDED)

bench-threads: build target/launch_cost
	$(RECORD_BENCH) -- target/launch_cost $(BENCH_OPTIONS) threads
	@$(SHOW_RECORDED)

bench-cuda: build target/cuda_cost $(SIMULATED)/worker $(SIMULATED)/kernels.cubin
	PYTHON=$(PYTHON) target/cuda_cost $(BENCH_OPTIONS) eager $(SIMULATED) $(BUILD)/aiflame
	PYTHON=$(PYTHON) target/cuda_cost $(BENCH_OPTIONS) graph $(SIMULATED) $(BUILD)/aiflame

bench-tinygrad: build $(call installed,intel-opencl pocl models)
	$(PYTHON_ON_POCL) $(WITH_MODELS) \
		$(PYTHON) benches/overhead.py tinygrad $(BUILD)/aiflame $(DEPS)/intel-opencl/bin/python $(BENCH_OPTIONS) $(ARGS)

bench-pyopencl bench-pyopencl-fresh: bench-%: build $(call installed,intel-opencl pocl)
	$(PYTHON_ON_POCL) $(PYTHON) benches/overhead.py $* $(BUILD)/aiflame $(DEPS)/intel-opencl/bin/python $(BENCH_OPTIONS) $(ARGS)

bench-empty: build target/empty_worker
	$(ON_POCL) $(PYTHON) benches/overhead.py empty $(BUILD)/aiflame target/empty_worker $(BENCH_OPTIONS) $(ARGS)

STARTUP_COST = LD_PRELOAD=$(abspath $(BUILD))/libaiflame.so target/startup_cost $(BENCH_OPTIONS)
bench-startup: build target/startup_cost $(call installed,jsonschema)
	$(STARTUP_COST) /bin/true
	$(STARTUP_COST) $(DEPS)/jsonschema/bin/python -c pass

bench-long-run: build target/scale_worker
	$(PYTHON) benches/scale.py launches $(BUILD)/aiflame target/scale_worker $(BENCH_OPTIONS) $(ARGS)

bench-stacks: build target/scale_worker
	$(PYTHON) benches/scale.py stacks $(BUILD)/aiflame target/scale_worker $(BENCH_OPTIONS) $(ARGS)

bench-python: build target/python_cost.so $(CPYTHONS)
	for python in $(CPYTHONS:.done=bin/python3); do \
		$(RECORD_BENCH) -- $$python benches/python_cost.py target/python_cost.so || exit; done

target/idle_observer.so: benches/idle_observer.cpp $(call installed,pytorch)
	mkdir -p $(@D)
	$(CXX) -O2 -std=c++20 -Wall -Wextra -Werror -shared -fPIC -isystem $(DEPS)/pytorch/include $< -o $@ -L$(DEPS)/pytorch/lib -ltorch_cpu -lc10
lint-benches: target/idle_observer.so

bench-small: MODEL := small
bench-pytorch bench-small: build target/idle_observer.so $(call installed,pytorch models tools)
	$(WITH_MODELS) $(PYTHON) benches/generation.py $(BUILD)/aiflame $(DEPS)/pytorch/bin/python $(DEPS)/tools/bin/py-spy \
		$(abspath target/idle_observer.so) --model $(or $(MODEL),distilgpt2) $(ARGS)

bench-budget: build target/idle_observer.so $(call installed,pytorch)
	$(PYTHON) benches/budget.py $(BUILD)/aiflame $(DEPS)/pytorch/bin/python $(abspath target/idle_observer.so) $(BENCH_OPTIONS) $(ARGS)

bench-host: build $(call installed,pytorch models tools)
	$(WITH_MODELS) $(PYTHON) benches/host_sampling.py $(BUILD)/aiflame $(DEPS)/pytorch/bin/python $(DEPS)/tools/bin/py-spy $(BENCH_OPTIONS) $(ARGS)

bench-drawing: build $(call installed,pytorch)
	$(PYTHON) benches/drawing.py $(BUILD)/aiflame $(DEPS)/pytorch/bin/python $(BENCH_OPTIONS) $(ARGS)

bench-stalls:
	cargo bench --locked --bench stall_decoding

bench-traces: build $(DEPS)/trace-tools/.done
	$(PYTHON) benches/traces.py $(BUILD)/aiflame $(DEPS)/trace-tools/bin/python ../shared/data/kineto $(ARGS)
