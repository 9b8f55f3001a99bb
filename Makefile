.PHONY: build install dist dist-build startup-order header demo demo-sycl
.PHONY: lint lint-rust lint-layers lint-header lint-python
.DELETE_ON_ERROR:

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PREFIX ?= /usr/local
BUILD ?= $(or $(CARGO_TARGET_DIR),target)/release

# The link is the name by which a program that was linked in this tree looks for the library.
build:
	cargo build --release --locked --package aiflame --package aiflame-cbindings
	ln -sf libaiflame.so $(BUILD)/libaiflame.so.1

include scripts/deps.mk

# From the folder $(1), into the prefix $(2). $(3) runs a command that is for another processor.
define install_files
	install -D -m 755 $(1)/aiflame "$(2)/bin/aiflame"
	install -D -m 755 $(1)/libaiflame.so "$(2)/lib/libaiflame.so.1"
	ln -sf libaiflame.so.1 "$(2)/lib/libaiflame.so"
	install -D -m 644 -t "$(2)/include" include/aiflame.h include/aiflame.hpp
	install -D -m 644 -t "$(2)/lib/cmake/aiflame" cbindings/packaging/aiflame-config.cmake
	install -D -m 644 -t "$(2)/share/doc/aiflame" LICENSE NOTICE README.md
	install -D -m 644 -t "$(2)/share/doc/aiflame/docs" docs/*
	$(call put,sed s/@VERSION@/$(VERSION)/ cbindings/packaging/aiflame-config-version.cmake.in,$(2)/lib/cmake/aiflame/aiflame-config-version.cmake)
	$(call put,sed s/@VERSION@/$(VERSION)/ cbindings/packaging/aiflame.pc.in,$(2)/lib/pkgconfig/aiflame.pc)
	$(call put,$(3) $(1)/aiflame completions bash,$(2)/share/bash-completion/completions/aiflame)
	$(call put,$(3) $(1)/aiflame completions zsh,$(2)/share/zsh/site-functions/_aiflame)
	$(call put,$(3) $(1)/aiflame completions fish,$(2)/share/fish/vendor_completions.d/aiflame.fish)
endef
put = mkdir -p "$$(dirname "$(2)")" && $(1) > "$(2)" && chmod 644 "$(2)"

# Under sudo there may be no cargo, so then it installs what `make build` has left.
install: $(if $(shell command -v cargo),build)
	$(call install_files,$(BUILD),$(DESTDIR)$(PREFIX))

RELEASE := aiflame-$(VERSION)-x86_64-linux
DIST_BUILD := target/old-glibc/release
# conda's own specs would leave this machine's folders in the search path of what is linked.
dist-build: $(call installed,old-glibc)
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$(DEPS)/old-glibc/bin/x86_64-conda-linux-gnu-gcc \
		CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Clink-arg=-specs=builtin.specs \
		CC_x86_64_unknown_linux_gnu=$(DEPS)/old-glibc/bin/x86_64-conda-linux-gnu-gcc \
		AIFLAME_LINKER_SCRIPT=$(CURDIR)/cbindings/startup.ld \
		CARGO_PROFILE_RELEASE_STRIP=true $(MAKE) build CARGO_TARGET_DIR=target/old-glibc BUILD=$(DIST_BUILD)

# Run this when the code at load or exit has changed, or Rust has. It needs Valgrind.
startup-order: build $(call installed,jsonschema)
	$(PYTHON) scripts/startup_order.py $(BUILD)/libaiflame.so $(DEPS)/jsonschema/bin/python > target/startup.ld
	mv target/startup.ld cbindings/startup.ld

dist: dist-build $(call installed,tools)
	rm -rf target/dist
	$(call install_files,$(DIST_BUILD),target/dist/$(RELEASE))
	tar -C target/dist --owner=0 --group=0 --remove-files -czf target/dist/$(RELEASE).tar.gz $(RELEASE)
	AIFLAME_WHEEL_BUILD=$(DIST_BUILD) AIFLAME_WHEEL_PLATFORM=manylinux_2_17_x86_64 \
		$(DEPS)/tools/bin/hatchling build --target wheel --directory target/dist

CBINDGEN := $(DEPS)/cbindgen-0.29.4/bin/cbindgen
header: $(CBINDGEN)
	$(CBINDGEN) --quiet --config cbindings/cbindgen.toml cbindings/src/lib.rs --output include/aiflame.h

POCL := $(DEPS)/pocl
CLIENTS := $(DEPS)/clients
CFLAGS = -O2 -g -fomit-frame-pointer -Wall -Wextra -Werror -I$(POCL)/include

target/matmul: examples/matmul/matmul.c $(POCL)/.done
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $< -o $@ $(POCL)/lib/libOpenCL.so -Wl,-rpath,$(POCL)/lib

demo: build target/matmul
	OCL_ICD_VENDORS=$(POCL)/etc/OpenCL/vendors POCL_CACHE_DIR=$(DEPS)/kernel-cache \
		$(BUILD)/aiflame record -o aiflame-demo -- target/matmul examples/matmul/matmul.cl

SYCL := $(DEPS)/sycl
target/sycl-matmul: examples/sycl-matmul/matmul.cpp $(SYCL)/.done
	mkdir -p $(@D)
	$(SYCL)/bin/icpx -fsycl -O2 -g $< -o $@ -Wl,-rpath,$(SYCL)/lib

demo-sycl: build target/sycl-matmul
	$(BUILD)/aiflame record -o aiflame-demo -- target/sycl-matmul

lint: lint-rust lint-layers lint-header lint-python

lint-rust:
	cargo fmt --all --check
	+cargo clippy --locked --workspace --all-targets -- -D warnings

lint-layers:
	$(PYTHON) scripts/layers.py

lint-header: $(CBINDGEN)
	$(CBINDGEN) --quiet --config cbindings/cbindgen.toml cbindings/src/lib.rs | diff include/aiflame.h -

# mypy finds the types of what each program imports in the environment that runs it.
MYPY := $(DEPS)/tools/bin/mypy --strict
MYPY_WITH_PYTORCH := $(MYPY) --python-executable $(DEPS)/pytorch/bin/python --python-version 3.12
PYTORCH_WORKERS := $(patsubst %,benches/%_worker.py,budget generation host)
lint-python: $(call installed,tools installer intel-opencl pytorch)
	$(DEPS)/tools/bin/ruff check
	$(DEPS)/tools/bin/ruff format --check
	$(MYPY) cbindings/packaging cbindings/python/aiflame
	$(MYPY) src/sources/torch/dynamo.py
	$(MYPY) --python-executable $(DEPS)/installer/bin/python scripts
	$(MYPY) --python-executable $(DEPS)/intel-opencl/bin/python \
		$(filter-out $(PYTORCH_WORKERS),$(wildcard benches/*.py)) examples/tinygrad-gpt2
	$(MYPY_WITH_PYTORCH) $(PYTORCH_WORKERS) examples/pytorch-training
	$(MYPY_WITH_PYTORCH) examples/pytorch-quantiser

include scripts/aarch64.mk scripts/report.mk scripts/bench.mk scripts/fuzz.mk scripts/gpu.mk scripts/test.mk
