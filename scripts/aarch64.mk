# Builds for aarch64 on an x86-64 machine, and runs the results under qemu-user.
.PHONY: aarch64-cpython aarch64-build dist-aarch64

AARCH64 := aarch64-unknown-linux-gnu
AARCH64_TOOLS := $(DEPS)/aarch64-toolchain/bin/aarch64-conda-linux-gnu
# conda's own specs would leave this machine's folders in the search path of what is linked.
AARCH64_CARGO := PATH=$(DEPS)/oldest-rust/bin:$$PATH RUSTC=$(DEPS)/oldest-rust/bin/rustc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="--sysroot=$(DEPS)/aarch64-toolchain -Clink-arg=-specs=builtin.specs" \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(AARCH64_TOOLS)-gcc \
	CC_aarch64_unknown_linux_gnu=$(AARCH64_TOOLS)-gcc AR_aarch64_unknown_linux_gnu=$(AARCH64_TOOLS)-ar \
	cargo build --locked --release --target $(AARCH64) --package aiflame --package aiflame-cbindings

AARCH64_CPYTHONS := $(shell sed -n 's|^\([0-9][^ ]*\) .*|$(DEPS)/aarch64-cpython/\1/.done|p' scripts/pins/aarch64-cpython.txt)
$(DEPS)/aarch64-cpython/%/.done: scripts/pins/aarch64-cpython.txt | $(DEPS)/installer/.done
	rm -rf $(@D)
	sed -n 's/^$* /python /p' $< | $(DEPS)/installer/bin/python scripts/conda_prefix.py --platform linux-aarch64 $(@D) /dev/stdin
	touch $@

$(DEPS)/aarch64-old-qemu/.done: scripts/pins/aarch64-old-qemu.txt
	rm -rf $(@D)
	$(PYTHON) scripts/debian_prefix.py $(@D) $<
	touch $@

aarch64-cpython: $(AARCH64_CPYTHONS)

# Lightly optimised: with less, the tests lose more time than the build gains.
# Clippy compiles it, and so lints it too.
AARCH64_LINTS ?= -Dwarnings
aarch64-build: $(call installed,oldest-rust aarch64-toolchain)
	+CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
		CFLAGS_aarch64_unknown_linux_gnu=-O0 RUSTC_WORKSPACE_WRAPPER=$(DEPS)/oldest-rust/bin/clippy-driver CLIPPY_ARGS=$(AARCH64_LINTS) \
		$(AARCH64_CARGO) --target-dir target/aarch64

lint: aarch64-build

AARCH64_RELEASE := aiflame-$(VERSION)-aarch64-linux
AARCH64_DIST_BUILD := target/aarch64-old-glibc/$(AARCH64)/release
AARCH64_QEMU := $(DEPS)/aarch64-qemu/bin/qemu-execve-aarch64 -L $(DEPS)/aarch64-toolchain/aarch64-conda-linux-gnu/sysroot \
	-E LD_LIBRARY_PATH=$$(dirname $$($(AARCH64_TOOLS)-gcc -print-libgcc-file-name))

dist-aarch64: $(call installed,oldest-rust aarch64-toolchain aarch64-qemu tools)
	+CARGO_PROFILE_RELEASE_STRIP=true $(AARCH64_CARGO) --target-dir target/aarch64-old-glibc
	rm -rf target/dist-aarch64
	$(call install_files,$(AARCH64_DIST_BUILD),target/dist-aarch64/$(AARCH64_RELEASE),$(AARCH64_QEMU))
	tar -C target/dist-aarch64 --owner=0 --group=0 --remove-files -czf target/dist-aarch64/$(AARCH64_RELEASE).tar.gz $(AARCH64_RELEASE)
	AIFLAME_WHEEL_BUILD=$(AARCH64_DIST_BUILD) AIFLAME_WHEEL_PLATFORM=manylinux_2_17_aarch64 \
		$(DEPS)/tools/bin/hatchling build --target wheel --directory target/dist-aarch64

# Compiled here, since an emulated interpreter would take minutes over it.
$(DEPS)/aarch64-pytorch/.done: scripts/pins/aarch64-pytorch.txt | $(call installed,installer cpython/3.12)
	rm -rf $(@D)
	$(DEPS)/installer/bin/pip install --no-compile --quiet --disable-pip-version-check --no-deps --target $(@D) \
		--platform manylinux_2_28_aarch64 --python-version 3.12 --requirement $<
	$(DEPS)/cpython/3.12/bin/python3 -m compileall -qq -x testing/_internal $(@D)
	touch $@
