# The CUDA back end; see docs/reference/cuda.md.

FULL_SUITES += test-cuda
ENVIRONMENTS += .venv-gpu/.ready

.PHONY: test-cuda test-cuda-compiled test-cuda-emulated gpu-check gpu-build gpu-test gpu-benchmark

test-cuda: test-cuda-compiled test-cuda-emulated

# Everything through nvcc, with warnings and register spills as errors. No GPU is used.
TOOLKIT = $(call SITE,.venv-gpu)/nvidia/cu13
test-cuda-compiled: build .venv-gpu/.ready .venv-peers/.ready
	ln -sfn lib $(TOOLKIT)/lib64  # where nvcc looks
	cmake -S ops -B build/nvcc -G Ninja -DFG_CUDA=ON -DFG_WERROR=ON \
		-DCMAKE_CUDA_COMPILER=$(TOOLKIT)/bin/nvcc
	cmake --build build/nvcc --target fast_generation_cuda
	CUDA_VISIBLE_DEVICES= PADDLE_DEVICE=cpu \
	FAST_GENERATION_CUDA_LIBRARY=$(CURDIR)/build/nvcc/libfast_generation_cuda.so \
		.venv-gpu/bin/python -m pytest tests/engine/cuda/check_build.py tests/engine/cuda/check_paddle.py
	.venv-peers/bin/python -m benchmarks.gpu --tiny --rounds 1 --only gpt-greedy t5-beam

# The same kernel source on the CPU, under AddressSanitizer.
test-cuda-emulated: build cmake-address .venv-peers/.ready
	cmake -S ops -B build/address -DFG_CUDA=emulated
	cmake --build build/address
	setarch -R build/address/test_cuda
	.venv/bin/python -m tests.engine.cuda.families build/address/families.pickle
	FAMILIES=build/address/families.pickle \
	FAST_GENERATION_CUDA_LIBRARY=$(CURDIR)/build/address/emulated/libfast_generation_cuda.so \
		$(SANITIZED_PYTEST) $(patsubst %,tests/engine/cuda/check_%.py,parity families emulated)

# On a GPU, with the PYTHON that is there: it needs torch, transformers, pytest and hypothesis.
gpu-check: gpu-test gpu-benchmark

gpu-build:
	cmake -S ops -B build/gpu -DFG_CUDA=ON -DFG_TESTS=ON -DCMAKE_CUDA_FLAGS=-lineinfo \
		-DCMAKE_CUDA_ARCHITECTURES=$${CUDAARCHS:-native}
	cmake --build build/gpu --parallel $$(nproc) --target fast_generation test_cuda
	cmake --install build/gpu --prefix $(CURDIR)/fast_generation

# A toolkit may come without cuBLAS, which then is a Python package.
PACKAGED_CUBLAS = $$($(PYTHON) -c 'from fast_generation.engine.devices import packaged_cublas; \
	print(*(path.parent for path in packaged_cublas()), sep=":")')
ON_GPU = LD_LIBRARY_PATH=$(PACKAGED_CUBLAS):$$LD_LIBRARY_PATH
SANITIZE_GPU = $(ON_GPU) compute-sanitizer --error-exitcode 1 --tool
gpu-test: gpu-build
	$(ON_GPU) build/gpu/test_cuda
	$(SANITIZE_GPU) memcheck build/gpu/test_cuda
	$(SANITIZE_GPU) racecheck build/gpu/test_cuda thin rowwise attention choices
	$(SANITIZE_GPU) synccheck build/gpu/test_cuda thin rowwise attention choices
	$(PYTHON) -m pytest tests/engine/cuda/check_parity.py
	if $(PYTHON) -m pip show --quiet paddlepaddle-gpu; then \
		PADDLE_DEVICE=gpu $(PYTHON) -m pytest tests/engine/cuda/check_paddle.py; fi

gpu-benchmark: gpu-build
	$(PYTHON) -m benchmarks.gpu $(ARGS)
