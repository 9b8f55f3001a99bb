# Builds for aarch64 on an x86-64 machine, and runs the results under qemu-user.
.PHONY: aarch64-runtimes aarch64-build aarch64-dist test-aarch64-dist

AARCH64 := aarch64-unknown-linux-gnu
AARCH64_TOOLS := $(DEPS)/aarch64-toolchain/bin/aarch64-conda-linux-gnu
AARCH64_CARGO := PATH=$(DEPS)/oldest-rust/bin:$$PATH RUSTC=$(DEPS)/oldest-rust/bin/rustc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=--sysroot=$(DEPS)/aarch64-toolchain \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(AARCH64_TOOLS)-gcc \
	CC_aarch64_unknown_linux_gnu=$(AARCH64_TOOLS)-gcc AR_aarch64_unknown_linux_gnu=$(AARCH64_TOOLS)-ar \
	cargo build --locked --target $(AARCH64) --target-dir target/aarch64

AARCH64_CPYTHONS := $(shell sed -n 's|^\([0-9][^ ]*\) .*|$(DEPS)/aarch64-cpython/\1/.done|p' scripts/pins/aarch64-cpython.txt)
$(DEPS)/aarch64-cpython/%/.done: scripts/pins/aarch64-cpython.txt | $(DEPS)/rattler/.done
	rm -rf $(@D)
	sed -n 's/^$* /python /p' $< | $(DEPS)/rattler/bin/python scripts/conda_prefix.py --platform linux-aarch64 $(@D) /dev/stdin
	touch $@

$(DEPS)/aarch64-old-qemu/.done: scripts/pins/aarch64-old-qemu.txt
	rm -rf $(@D)
	$(PYTHON) scripts/debian_prefix.py $(@D) $<
	touch $@

aarch64-runtimes: $(call installed,aarch64-toolchain aarch64-qemu aarch64-old-qemu) $(AARCH64_CPYTHONS)

AARCH64_LINTS ?= -Dwarnings
# The release's code with less optimising, which takes a fraction of the time. Clippy compiles it, and so lints it too.
aarch64-build: $(call installed,oldest-rust aarch64-toolchain)
	+CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
		CFLAGS_aarch64_unknown_linux_gnu=-O0 RUSTC_WORKSPACE_WRAPPER=$(DEPS)/oldest-rust/bin/clippy-driver CLIPPY_ARGS=$(AARCH64_LINTS) \
		$(AARCH64_CARGO) --release

test-runtimes: aarch64-runtimes
test-build lint: aarch64-build
