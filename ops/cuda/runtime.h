// The CUDA runtime's errors as the engine's, and the choice of a thread's GPU.
#pragma once

#include <cuda_runtime.h>

#include <mutex>

namespace fg::cuda {

// Throws an Error that names the cause and, where there is one, the remedy.
void check(cudaError_t status);

// Makes a GPU this thread's current one for a while. The caller's framework keeps its own.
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

// Held to capture a graph, and by calls that wait for the whole GPU, which would spoil a capture.
std::unique_lock<std::mutex> lock_captures();

}  // namespace fg::cuda
