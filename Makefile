# The commands of the project. CMake does the building; docs/contributing.md says more.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
PYTHON ?= /usr/bin/python3

# Looked up when it is used, since a recipe may just have installed Ninja.
configure = CMAKE_GENERATOR="$$(command -v ninja >/dev/null && echo Ninja || echo Unix Makefiles)" \
	cmake -S . --log-level=NOTICE $(CMAKE_FLAGS) -B
compile = MAKEFLAGS= cmake --build $(1) --parallel $(JOBS) --target

# Most of a test's time is spent waiting, so more of them run at once than there are cores.
define run_tests
	ctest --test-dir $(1) --parallel $(JOBS) --output-on-failure --no-tests=error
	BUILD_DIR=$(1) $(PYTHON) -m pytest -q -n $$((3 * $(JOBS))) $(2) $(PYTEST_FLAGS)
endef

FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: all demo test test-tools test-release test-asan test-tsan fuzz lint bench install package \
	abi-baseline clean
.NOTPARALLEL:

all:
	@$(configure) $(BUILD)
	@$(call compile,$(BUILD)) all

demo:
	@tools/packages.sh demo
	@$(MAKE) --no-print-directory all
	@examples/demo.sh $(BUILD)/weir

test: test-release test-asan test-tsan fuzz

test-tools:
	@tools/packages.sh test
	@tools/fetch.sh tests

test-release: test-tools all
	@$(call compile,$(BUILD)) tests
	$(call run_tests,$(BUILD))

test-asan: SANITIZE = address,undefined
test-tsan: SANITIZE = thread
test-asan test-tsan: test-%: test-tools
	@$(configure) $(BUILD)/$* -DCMAKE_BUILD_TYPE=Debug -DWEIR_SANITIZE=$(SANITIZE)
	@$(call compile,$(BUILD)/$*) weir tests
	$(call run_tests,$(BUILD)/$*,-m $*)

fuzz: test-tools
	@$(configure) $(BUILD)/fuzz -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug -DWEIR_FUZZ=ON \
		-DWEIR_SANITIZE=address,undefined
	@$(call compile,$(BUILD)/fuzz) fuzzers
	@printf '%s\n' $(FUZZERS) | xargs -P $(JOBS) -I NAME tools/fuzz.sh $(BUILD)/fuzz NAME $(FUZZ_SECONDS)

lint:
	@tools/packages.sh lint
	@tools/fetch.sh tests
	@$(configure) $(BUILD)
	@tools/lint.sh $(BUILD)

bench:
	@tools/packages.sh bench
	@tools/fetch.sh bench
	@$(configure) $(BUILD)
	@$(call compile,$(BUILD)) all benchmarks tests
	@BUILD_DIR=$(BUILD) $(PYTHON) bench/run.py $(BENCH)

install: all
	@cmake --install $(BUILD) --prefix '$(PREFIX)'
	@if [ '$(DESTDIR)$(PREFIX)' = /usr/local ]; then ldconfig; fi

package:
	@tools/packages.sh package
	@$(MAKE) --no-print-directory all
	@cd $(BUILD) && cpack

abi-baseline: all
	tools/abi.sh $(BUILD)/libweir.so >tests/libweir.abi

clean:
	rm -rf $(BUILD)
