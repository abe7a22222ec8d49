// cuBLAS, loaded at run time. The few calls are declared here, so that building needs only nvcc.
#pragma once

#include "cuda/parameters.h"
#include "cuda/runtime.h"

namespace fg::cuda {

// The tests check these declarations against cuBLAS's own header.
struct Cublas {
  static constexpr int kNotTransposed = 0, kAnyAlgorithm = -1, kNoMemory = 3;
  static constexpr int kComputeFloat32 = 68, kComputeTf32 = 77;

  int (*create)(void** handle);
  int (*destroy)(void* handle);
  int (*set_stream)(void* handle, cudaStream_t);
  int (*set_workspace)(void* handle, void* memory, size_t bytes);
  int (*gemm)(void* handle, int a_order, int b_order, int m, int n, int k, const void* alpha,
              const void* a, int a_type, int a_stride, const void* b, int b_type, int b_stride,
              const void* beta, void* c, int c_type, int c_stride, int compute, int algorithm);
  const char* (*describe)(int status);
};

class Blas {
 public:
  // Throws if cuBLAS is missing or does not fit, so that a model fails when it loads and not at a
  // long prompt.
  explicit Blas(int gpu);
  Blas(const Blas&) = delete;
  ~Blas();

  void multiply(const Gemm& gemm, cudaStream_t stream);

 private:
  void check(int status) const;

  const Cublas& cublas_;
  const int gpu_;
  const Buffer workspace_;
  void* handle_ = nullptr;
};

}  // namespace fg::cuda
