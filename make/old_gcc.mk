# The C++ tests, built by the oldest supported compiler. Name it in OLD_CXX, or have micromamba
# fetch GCC 8 from conda-forge. `test-full` runs this wherever micromamba is installed.

FETCHED_CXX = $(CURDIR)/build-gcc8/bin/x86_64-conda-linux-gnu-g++
OLD_CXX ?= $(FETCHED_CXX)

FULL_SUITES += $(if $(shell command -v micromamba),test-cpp-old-gcc)

cmake-old-gcc: OPTIONS = -DFG_WERROR=ON -DCMAKE_CXX_COMPILER=$(OLD_CXX)
cmake-old-gcc: $(filter $(FETCHED_CXX),$(OLD_CXX))

$(FETCHED_CXX):
	micromamba create --yes --quiet --prefix $(CURDIR)/build-gcc8 --channel conda-forge gxx_linux-64=8
