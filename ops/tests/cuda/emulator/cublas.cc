// The one product that the back end asks of cuBLAS, with its rounding and its order by column.

#include <vector>

#include "cuda_fp16.h"

namespace {

constexpr int kInvalidValue = 7, kComputeFloat32 = 68, kComputeTf32 = 77;

struct Handle {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

std::vector<float> read(const void* matrix, int type, int rows, int columns, int stride,
                        bool tf32) {
  std::vector<float> values;
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t at = column * stride; at < column * stride + rows; ++at) {
      const float value = type == CUDA_R_16F ? float(static_cast<const __half*>(matrix)[at])
                                             : static_cast<const float*>(matrix)[at];
      const bool rounds = tf32 && std::isfinite(value);
      values.push_back(rounds ? __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1FFFu)
                              : value);
    }
  }
  return values;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cublasCreate_v2(Handle** handle) { return *handle = new Handle, 0; }
int cublasDestroy_v2(Handle* handle) { return delete handle, 0; }
int cublasSetStream_v2(Handle* handle, cudaStream_t stream) { return *handle = {stream}, 0; }
int cublasSetWorkspace_v2(Handle* handle, void*, size_t) { return handle->has_workspace = true, 0; }
const char* cublasGetStatusString(int) { return "the emulator refuses this product"; }

int cublasGemmEx(Handle* handle, int a_order, int b_order, int m, int n, int k, const float* alpha,
                 const void* a, int a_type, int a_stride, const void* b, int b_type, int b_stride,
                 const float* beta, float* c, int c_type, int c_stride, int compute, int) {
  const bool tf32 = compute == kComputeTf32;
  const bool types_fit = a_type == b_type && c_type == CUDA_R_32F &&
                         (compute == kComputeFloat32 || (tf32 && a_type == CUDA_R_32F));
  const bool strides_fit = a_stride >= m && b_stride >= k && c_stride >= m;
  if (a_order || b_order || *beta != 0 || !types_fit || !strides_fit || !handle->has_workspace) {
    return kInvalidValue;
  }
  emulator::enqueue(handle->stream, [=, factor = *alpha] {
    emulator::Meters& meters = emulator::emulator_meters;
    ++meters.gemms_run;
    const std::vector<float> left = read(a, a_type, m, k, a_stride, tf32);
    const std::vector<float> right = read(b, b_type, k, n, b_stride, tf32);
    for (int64_t j = 0; j < n; ++j) {
      std::vector<float> sums(m);
      for (int64_t p = 0; p < k - meters.gemm_fault; ++p) {
        for (int i = 0; i < m; ++i) sums[i] += left[p * m + i] * right[j * k + p];
      }
      for (int i = 0; i < m; ++i) c[j * c_stride + i] = factor * sums[i];
    }
  });
  return 0;
}
}
#pragma GCC visibility pop
