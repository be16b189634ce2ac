# The commands of the project. CMake does the building; docs/contributing.md says more.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
PYTHON ?= /usr/bin/python3

# Looked up when it is used, since a recipe may just have installed Ninja.
configure = CMAKE_GENERATOR="$$(command -v ninja >/dev/null && echo Ninja || echo Unix Makefiles)" \
	cmake -S . --log-level=NOTICE $(CMAKE_FLAGS) -B
compile = MAKEFLAGS= cmake --build $(1) --parallel $(JOBS) --target

# The builds that tests run on, each in its folder of $(BUILD). All keep their assertions.
flags.release = -DWEIR_ASSERT=ON
# A sanitizer's report needs only line numbers, and only a long fuzzing run repays optimising.
debug = -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG='-g1 $(1)'
flags.asan = $(call debug,-Og) -DWEIR_SANITIZE=address,undefined
flags.tsan = $(call debug,-O0) -DWEIR_SANITIZE=thread
flags.fuzz = $(call debug,$(if $(FUZZ_SECONDS),-O1,-O0)) -DWEIR_SANITIZE=address,undefined \
	-DCMAKE_C_COMPILER=clang -DWEIR_FUZZ=ON
targets.release = all tests
targets.asan = weir tests
targets.tsan = weir tests
targets.fuzz = fuzzers

FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: all demo test test-tools build-release build-asan build-tsan build-fuzz test-release \
	test-asan test-tsan test-versions fuzz lint bench install package wheel abi-baseline clean
.NOTPARALLEL:

all:
	@$(configure) $(BUILD)
	@$(call compile,$(BUILD)) all

demo:
	@tools/packages.sh demo
	@$(MAKE) --no-print-directory all
	@examples/demo_export.sh $(BUILD)/weir
	@examples/demo.sh $(BUILD)/weir

test: test-release test-asan test-tsan fuzz

test-tools:
	@tools/packages.sh test
	@tools/fetch.sh tests

build-release build-asan build-tsan build-fuzz: build-%: test-tools
	@$(configure) $(BUILD)/$* $(flags.$*)
	@$(call compile,$(BUILD)/$*) $(targets.$*)

# Most of a test's time is spent waiting, so more of them run at once than there are cores.
test-release test-asan test-tsan: test-%: build-%
	ctest --test-dir $(BUILD)/$* --parallel $(JOBS) --output-on-failure --no-tests=error
	BUILD_DIR=$(BUILD)/$* $(PYTHON) -m pytest -q -n $$((3 * $(JOBS))) \
		$(if $(filter-out release,$*),-m $*) $(PYTEST_FLAGS)

test-versions: build-release
	@BUILD_DIR=$(BUILD)/release PYTHON=$(PYTHON) PYTEST_FLAGS='-n $(JOBS) $(PYTEST_FLAGS)' \
		tools/test-versions.sh $(VERSIONS)

fuzz: build-fuzz
	@printf '%s\n' $(FUZZERS) | xargs -P $(JOBS) -I NAME tools/fuzz.sh $(BUILD)/fuzz NAME $(FUZZ_SECONDS)

lint:
	@tools/packages.sh lint
	@tools/fetch.sh lint
	@$(configure) $(BUILD)/release $(flags.release)
	@$(call compile,$(BUILD)/release) weir_objects
	@tools/lint.sh $(BUILD)/release

bench:
	@tools/packages.sh bench
	@tools/fetch.sh bench
	@$(configure) $(BUILD)
	@$(call compile,$(BUILD)) all benchmarks tests
	@PATH="$(abspath $(or $(TOOLS_DIR),.tools))/node/bin:$$PATH" BUILD_DIR=$(BUILD) \
		$(PYTHON) bench/run.py $(BENCH)

install: all
	@cmake --install $(BUILD) --prefix '$(PREFIX)'
	@if [ '$(DESTDIR)$(PREFIX)' = /usr/local ]; then ldconfig; fi

package:
	@tools/packages.sh package
	@$(MAKE) --no-print-directory all
	@cd $(BUILD) && cpack

wheel:
	@tools/packages.sh wheel
	@tools/fetch.sh wheel
	@tools/wheel.sh $(BUILD)

abi-baseline: all
	tools/abi.sh $(BUILD)/libweir.so >tests/libweir.abi

clean:
	rm -rf $(BUILD)
