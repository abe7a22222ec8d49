// Memory for activations and cache pages.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.h"

namespace fg::cpu {

// The block is page-aligned and not cleared. Freed blocks are kept for reuse, up to a limit for the
// process.
Buffer allocate_block(size_t bytes);

// Returns the kept blocks to the system.
void release_spare_blocks();

// How many bytes allocate_block could still provide.
int64_t free_bytes();

// Scratch space for each thread of a kernel.
class Scratch {
 public:
  explicit Scratch(int threads) : blocks_(threads) {}

  int threads() const { return int(blocks_.size()); }
  float* operator[](int thread) const { return blocks_[thread].as<float>().address; }

  void reserve(int64_t floats) {
    for (Buffer& block : blocks_) {
      if (block.bytes < floats * sizeof(float)) block = allocate_block(floats * sizeof(float));
    }
  }

 private:
  std::vector<Buffer> blocks_;
};

// Streaming through weights on small pages loses much of its time to address translation.
void prefer_huge_pages(void* memory, size_t bytes);

}  // namespace fg::cpu
