# Every target sets up what it needs. docs/development.md describes them.

PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

PINS := $(wildcard requirements/python$(shell $(PYTHON) -c \
	'import sysconfig; print(sysconfig.get_python_version())').txt)
# Packages are compiled as they are imported. Unless that is kept, each start takes thrice as long.
unexport PYTHONDONTWRITEBYTECODE
INSTALL_FLAGS := --quiet --no-compile --use-pep517 $(addprefix -c ,$(PINS))
INSTALL := -m pip install $(INSTALL_FLAGS)
SITE = $$($(1)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

CPP_FILES = $(shell find ops benchmarks -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
PADDLE_TESTS = tests/models tests/wrappers tests/verification tests/tuning
PADDLE2_TESTS = $(patsubst %,tests/wrappers/test_%.py,bad_input paddle_op static transformer)

# The files of make/ add to these: what `test-full` runs beside pytest, and what it sets up first.
FULL_SUITES = test-cpp test-versions
ENVIRONMENTS = .venv/.ready .venv-peers/.ready .venv-nlp3/.ready .venv-paddle2/.ready

.DEFAULT_GOAL = build
-include make/*.mk

.PHONY: build demo test test-full test-versions test-cpp test-older-x86 lint format benchmark environments clean
.NOTPARALLEL:

build: .venv/.ready
	.venv/bin/python setup.py --quiet build_ext --inplace

demo: build
	.venv/bin/python examples/demo.py

test: build
	.venv/bin/python -m pytest

# The full tests mostly use one core, so the other suites run beside them and report afterwards.
test-full: build environments
	$(MAKE) $(FULL_SUITES) > build/other-suites.log 2>&1 & others=$$!; \
	.venv/bin/python -m pytest -m full; full=$$?; \
	wait $$others; others=$$?; cat build/other-suites.log; exit $$((full || others))

test-versions: build .venv-nlp3/.ready .venv-paddle2/.ready
	.venv-nlp3/bin/python -m pytest $(PADDLE_TESTS)
	.venv-paddle2/bin/python -m pytest $(PADDLE2_TESTS)

test-cpp: test-cpp-simde test-cpp-address test-cpp-thread test-cpp-arm test-older-x86

# setarch -R: the sanitizers of older compilers crash under newer kernels' address randomisation.
test-cpp-%: cmake-%
	setarch -R ctest --test-dir build/$* --output-on-failure --no-tests=error

# A release build must hold no instruction that the processor lacks outside its own kernels.
test-older-x86: cmake-warnings
	qemu-x86_64 -cpu Nehalem build/warnings/test_kernels
	qemu-x86_64 -cpu max,-avx512f build/warnings/test_engine

cmake-arm: OPTIONS = -DFG_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	-DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-cpu;max;-L;/usr/aarch64-linux-gnu"
cmake-simde: OPTIONS = -DFG_SIMDE=ON
cmake-address: OPTIONS = -DFG_SANITIZE=address,undefined
cmake-thread: OPTIONS = -DFG_SANITIZE=thread
cmake-warnings: OPTIONS = -DFG_WERROR=ON -DFG_PADDLE_DIR="$(call SITE,.venv)/paddle" \
	-DFG_PADDLE_VERSION=lint
cmake-%: .venv/.ready
	cmake -S ops -B build/$* -G Ninja -DFG_TESTS=ON $(OPTIONS)
	cmake --build build/$*

lint: .venv/.ready cmake-warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	.venv/bin/python make/write_options.py --check
	.venv/bin/clang-format --dry-run --Werror $(CPP_FILES)

format: .venv/.ready
	.venv/bin/python make/write_options.py
	.venv/bin/ruff format
	.venv/bin/ruff check --fix
	.venv/bin/clang-format -i $(CPP_FILES)

benchmark: build .venv-peers/.ready
	.venv/bin/python -m benchmarks run $(ARGS)

environments: $(ENVIRONMENTS)

.venv/bin/pip .venv-peers/bin/pip: %/bin/pip:
	sh make/create_venv.sh $(PYTHON) $*

.venv/.ready: pyproject.toml requirements/dev.txt $(PINS) | .venv/bin/pip
	@echo "Setting up .venv and compiling the engine. This takes a few minutes, once."
	.venv/bin/python $(INSTALL) --no-deps -r requirements/dev.txt
	.venv/bin/python $(INSTALL) --no-build-isolation -r requirements/dev.txt -e '.[dev]'
	touch $@

.venv-peers/.ready: requirements/peers.txt $(PINS) | .venv-peers/bin/pip
	$(@D)/bin/python $(INSTALL) -r $<
	touch $@

# An overlay sees the packages of .venv, and holds only the ones that differ.
define OVERLAY
.venv/bin/python -m venv --without-pip $(@D)
echo "import site; site.addsitedir('$(call SITE,.venv)')" > "$(call SITE,$(@D))/base.pth"
endef

.venv-%/.ready: requirements/%.txt .venv/.ready
	$(OVERLAY)
	$(@D)/bin/python $(INSTALL) -r $<
	touch $@

clean:
	rm -rf build build-* dist fast_generation/lib
