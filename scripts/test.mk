# Runs the tiers of tests/suite/tiers.txt. CONTRIBUTING.md describes them.
TIERS_FILE := tests/suite/tiers.txt
TIERS := $(shell sed -n 's/^\([a-z][^ ]*\) needs.*/\1/p' $(TIERS_FILE))
BASIC_TIERS := plain $(filter %basic,$(TIERS))
OTHER_TIERS := $(filter-out $(BASIC_TIERS) dist-aarch64,$(TIERS))
.PHONY: test test-rest test-all test-dist-aarch64 test-runtimes test-build lint-tiers $(OTHER_TIERS:%=test-%)

# The suite runs the files of `make build`, or with TESTED=dist those that `make dist` packs.
# The goals that build the latter anyway use them.
TESTED ?= $(if $(filter test-packages test-rest test-dist-aarch64,$(MAKECMDGOALS)),dist,build)
TESTED_TARGET := $(if $(filter dist,$(TESTED)),dist-build,build)
SUITE_COMMAND := $(abspath $(if $(filter dist,$(TESTED)),$(DIST_BUILD),$(BUILD)))/aiflame
# The suite's own code needs no optimising. Incremental compilation would add half as much again to its files.
CARGO_TEST := SUITE_COMMAND=$(SUITE_COMMAND) CARGO_INCREMENTAL=0 cargo test --locked --workspace

# A need is one of these targets, or else a folder under .deps/.
NEEDED_TARGETS := build dist gpu-kit aarch64-build dist-aarch64 browser cpython aarch64-cpython
needs = $(sort $(foreach tier,$(1),$(shell sed -n 's/^$(tier) needs//p' $(TIERS_FILE))))
prerequisites = $(patsubst build,$(TESTED_TARGET),$(filter $(NEEDED_TARGETS),$(call needs,$(1)))) \
	$(call installed,$(filter-out $(NEEDED_TARGETS),$(call needs,$(1))))

# One recipe runs all of its tiers, so that they take turns whatever --jobs says. A failure does not hide the later ones.
# Only `plain` has tests outside the suite. Selecting the suite in the same packages keeps cargo from building anew.
run_tiers = @failed=; for tier in $(1); do echo "Tier $$tier"; \
	SUITE_TIER=$$tier $(2) $(CARGO_TEST) $$([ $$tier = plain ] && echo --no-fail-fast || echo --test suite) -- $(ARGS) \
	|| failed="$$failed $$tier"; done; [ -z "$$failed" ] || { echo "Failed tiers:$$failed" >&2; exit 1; }

test: $(call prerequisites,$(BASIC_TIERS))
	$(call run_tiers,$(BASIC_TIERS))

test-rest: $(call prerequisites,$(OTHER_TIERS))
	$(call run_tiers,$(OTHER_TIERS))
	@echo 'Skipped: the tier dist-aarch64, which `make test-dist-aarch64` runs before a release.'

test-all:
	$(MAKE) --jobs=1 TESTED=dist test test-rest

# test-opencl runs the tiers opencl-basic and opencl.
define source_target
test-$(1): $(call prerequisites,$(2))
	$$(call run_tiers,$(2))
endef
$(foreach tier,$(OTHER_TIERS),$(eval $(call source_target,$(tier),$(filter $(tier)-basic $(tier),$(TIERS)))))

# The same tests on the optimised files, and those that are too slow for every change.
test-dist-aarch64: $(filter-out aarch64-build,$(call prerequisites,aarch64 dist-aarch64))
	$(call run_tiers,aarch64 dist-aarch64,SUITE_AARCH64_BUILD=$(AARCH64_DIST_BUILD))

# These two let CI fetch and compile while the optimised build runs. A + lets cargo share the jobs of `make -j`.
test-runtimes: $(filter-out $(TESTED_TARGET) dist gpu-kit,$(call prerequisites,$(BASIC_TIERS) $(OTHER_TIERS)))
test-build:
	+$(CARGO_TEST) --no-run

# Only the harness may reach a download or the shared data, since it checks the tier. Only the runner may skip a test.
lint: lint-tiers
lint-tiers:
	! grep -rnE '\.deps|shared/data|#\[(cfg_attr.*)?ignore' --include='*.rs' --exclude=harness.rs --exclude-dir=node_modules \
		src cbindings tests
	! grep -rn should_panic --include='*.rs' --exclude-dir=node_modules tests/suite
