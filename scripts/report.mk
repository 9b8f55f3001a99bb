# The HTML report's checkers, browser and benchmark. Building the product needs none of them.
.PHONY: lint-page format-page browser chromium bench-report

PAGE_TOOLS := tests/suite/html
PAGE_CODE := src/render/html/page/*.js $(PAGE_TOOLS)/*.js
PAGE_INSTALL := $(PAGE_TOOLS)/node_modules/.done
WITH_NODE := PATH="$(CURDIR)/$(PAGE_TOOLS)/node_modules/.bin:$(DEPS)/readers/bin:$$PATH"
PRETTIER := $(WITH_NODE) prettier --log-level warn --print-width 120 $(PAGE_CODE) src/render/html/page/*.ts src/render/html/page/*.css

$(PAGE_INSTALL): $(PAGE_TOOLS)/package-lock.json | $(call installed,readers)
	cd $(PAGE_TOOLS) && $(WITH_NODE) npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

lint: lint-page
lint-page: $(PAGE_INSTALL)
	$(WITH_NODE) tsc --project $(PAGE_TOOLS)
	$(WITH_NODE) eslint --config $(PAGE_TOOLS)/eslint.config.js $(PAGE_CODE)
	$(PRETTIER) --check

format-page: $(PAGE_INSTALL)
	$(PRETTIER) --write

browser: $(PAGE_INSTALL) chromium

# Chromium needs some hundred of the machine's own libraries, so unlike the rest it is not put under .deps/.
chromium:
	@command -v chromium > /dev/null || if [ $$(id -u) = 0 ]; then \
		apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium > /dev/null; \
		else echo "The HTML report's tests need chromium on PATH: sudo apt-get install chromium" >&2; exit 1; fi

lint: target/many_stacks
target/many_stacks: benches/many_stacks.c tests/programs/common.h $(POCL)/.done
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -Iinclude $< -o $@ $(POCL)/lib/libOpenCL.so -Wl,-rpath,$(POCL)/lib

bench-report: build target/many_stacks browser
	rm -rf target/bench-report
	OCL_ICD_VENDORS=$(POCL)/etc/OpenCL/vendors POCL_CACHE_DIR=$(DEPS)/kernel-cache \
		$(BUILD)/aiflame record -o target/bench-report --log quiet --sampling off --timeline-mb 256 -- target/many_stacks
	SUITE_COMMAND=$(BUILD)/aiflame $(WITH_NODE) node $(PAGE_TOOLS)/benchmark.js target/bench-report target/bench-report.html
