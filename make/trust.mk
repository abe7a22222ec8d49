FUZZ_RUNS ?= 1000000
SOAK_CALLS ?= 20000

FULL_SUITES += test-sanitized

.PHONY: fuzz fuzz-engine soak soak-engine test-sanitized

fuzz:: fuzz-engine
soak:: soak-engine

fuzz-engine: cmake-address
	setarch -R build/address/fuzz $(FUZZ_RUNS)

soak-engine: build
	.venv/bin/python -m benchmarks.soak --calls $(SOAK_CALLS)

# Python is not instrumented, so the sanitizer must be loaded first, and with it the C++ library,
# whose exceptions it intercepts. What Python keeps until its exit would count as leaks.
SANITIZED_PYTEST = ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	setarch -R .venv/bin/python -m pytest --capture=sys -p tests.support.sanitized
test-sanitized: cmake-address
	$(SANITIZED_PYTEST) tests/engine/precision/test_screen.py tests/calibration/test_rounding.py \
		tests/engine/precision/test_drafts.py::test_beams_are_bit_identical_to_plain_beam_search \
		tests/engine/cache/test_windows.py \
		$(patsubst %,tests/engine/search/test_%.py,combinations invariance loop)
