// Compiles only if the back end's own declarations of cuBLAS agree with cuBLAS's header.

#include <cublas_v2.h>

#include <type_traits>

#include "cuda/blas.h"

namespace {

using fg::cuda::Cublas;

// A type as a call passes it: an enumeration as an int, and any pointer alike.
template <class T>
using Passed = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int,
                                  std::conditional_t<std::is_pointer_v<T>, void*, T>>;

template <class Result, class... Arguments>
auto passed(Result (*)(Arguments...)) -> Passed<Result> (*)(Passed<Arguments>...);

// For C++, the header adds an overload with an older type for `compute`.
using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);

#define AGREE(ours, theirs) \
  static_assert(std::is_same_v<decltype(passed(Cublas().ours)), decltype(passed(theirs))>)

AGREE(create, cublasCreate_v2);
AGREE(destroy, cublasDestroy_v2);
AGREE(set_stream, cublasSetStream_v2);
AGREE(set_workspace, cublasSetWorkspace_v2);
AGREE(gemm, static_cast<GemmEx>(cublasGemmEx));
AGREE(describe, cublasGetStatusString);

static_assert(Cublas::kNotTransposed == CUBLAS_OP_N);
static_assert(Cublas::kAnyAlgorithm == CUBLAS_GEMM_DEFAULT);
static_assert(Cublas::kNoMemory == CUBLAS_STATUS_ALLOC_FAILED);
static_assert(Cublas::kComputeFloat32 == CUBLAS_COMPUTE_32F);
static_assert(Cublas::kComputeTf32 == CUBLAS_COMPUTE_32F_FAST_TF32);

}  // namespace
