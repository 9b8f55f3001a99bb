# Fuzzing, which CI does not run: it has the same targets as seeded tests. See docs/trust.md.
.PHONY: fuzz fuzz-build lint-fuzz

FUZZ_TARGETS ?= $(shell sed -n 's/^ *Target { name: "\([a-z]*\)".*/\1/p' tests/fuzz/lib.rs)
FUZZ_SECONDS ?= 60
FUZZ_OUTPUT := target/fuzz
FUZZER := $(FUZZ_OUTPUT)/build/$(shell uname -m)-unknown-linux-gnu/release/parsers
CARGO_FUZZ := $(DEPS)/cargo-fuzz-0.13.1/bin/cargo-fuzz

$(DEPS)/cargo-fuzz-%/bin/cargo-fuzz:
	+CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --no-track --root $(DEPS)/cargo-fuzz-$* cargo-fuzz@$*

# Sanitizers need a nightly compiler, and would add little: the parsers are safe Rust.
fuzz-build: $(CARGO_FUZZ)
	+$(CARGO_FUZZ) fuzz build --sanitizer none --debug-assertions --codegen-units 16 --target-dir $(FUZZ_OUTPUT)/build

fuzz: fuzz-build
	for target in $(FUZZ_TARGETS); do mkdir -p $(FUZZ_OUTPUT)/corpus/$$target $(FUZZ_OUTPUT)/faults; \
		FUZZ_TARGET=$$target FUZZ_CORPUS=$(FUZZ_OUTPUT)/corpus/$$target $(FUZZER) $(FUZZ_OUTPUT)/corpus/$$target \
		-max_total_time=$(FUZZ_SECONDS) -max_len=70000 -timeout=20 -rss_limit_mb=2048 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_OUTPUT)/faults/$$target- $(ARGS) || exit; done

lint: lint-fuzz
lint-fuzz:
	rustfmt --check --edition 2024 fuzz/parsers.rs
	+RUSTFLAGS=--cfg=fuzzing cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(FUZZ_OUTPUT)/lint -- -D warnings
