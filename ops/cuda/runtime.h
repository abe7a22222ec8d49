// Converts the CUDA runtime's errors to the engine's, and selects a thread's GPU.
#pragma once

#include <cuda_runtime.h>

#include <mutex>

namespace fg::cuda {

// Throws an Error that names the cause and, where there is one, the remedy.
void check(cudaError_t status);

// Makes a GPU this thread's current one, and restores the caller's choice afterwards.
class OnGpu {
 public:
  explicit OnGpu(int gpu) {
    cudaGetDevice(&previous_);
    switched_ = previous_ != gpu && cudaSetDevice(gpu) == cudaSuccess;
  }
  OnGpu(const OnGpu&) = delete;
  ~OnGpu() {
    if (switched_) cudaSetDevice(previous_);
  }

 private:
  int previous_ = -1;
  bool switched_;
};

// This lock is held while a graph is captured, and by calls that synchronise the whole GPU, because
// those would break a capture.
std::unique_lock<std::mutex> lock_captures();

}  // namespace fg::cuda
