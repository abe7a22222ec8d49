// Cuts attention, and the storing of keys and values, into tasks for the thread pool.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace fg::cpu {

class Attender {
 public:
  Attender(const Kernels& kernels, int threads) : kernels_(kernels), scratch_(threads) {}

  void store(const Rows& keys_values, const CacheShape& cache, int layer, const Slot* slots);
  void attend(const Attention& attention);

 private:
  // Fills tasks_ with tasks that each take all keys of some queries.
  void list_tasks(const Attention& attention);
  // Runs those tasks with their segments shared between threads.
  void attend_by_segments(const Attention& attention, int begin, int end);

  const Kernels& kernels_;
  Scratch scratch_;
  std::vector<AttentionTask> tasks_;
  Buffer segment_sums_;
};

}  // namespace fg::cpu
