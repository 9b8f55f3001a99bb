.PHONY: build demo test lint bench
.DELETE_ON_ERROR:

build:
	cargo build --release --locked

include scripts/deps.mk

POCL := $(DEPS)/pocl
RUNTIMES := $(POCL)/.done $(DEPS)/clients/.done $(DEPS)/python/.done

target/matmul: examples/matmul/matmul.c $(POCL)/.done
	mkdir -p $(@D)
	$(CC) -O2 -g -fomit-frame-pointer -Wall -Wextra -Werror -I$(POCL)/include $< -o $@ \
		$(POCL)/lib/libOpenCL.so -Wl,-rpath,$(POCL)/lib

demo: build target/matmul
	OCL_ICD_VENDORS=$(POCL)/etc/OpenCL/vendors POCL_CACHE_DIR=$(DEPS)/kernel-cache \
		target/release/aiflame record -o aiflame-demo -- target/matmul examples/matmul/matmul.cl

# One at a time: the tests assert how samples and device time divide, and kernels use every core.
test: build $(RUNTIMES)
	cargo test --release --locked -- --test-threads=1

lint: $(DEPS)/python/.done $(DEPS)/oldest-rust/.done
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	PATH=$(DEPS)/oldest-rust/bin:$$PATH RUSTC=$(DEPS)/oldest-rust/bin/rustc cargo check --locked --target-dir target/oldest-rust
	$(DEPS)/python/bin/ruff check
	$(DEPS)/python/bin/ruff format --check
	$(DEPS)/python/bin/mypy --strict scripts

bench: build $(RUNTIMES)
	cargo bench --locked
