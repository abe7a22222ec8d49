// Spreads matrix products over the pool.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace fg::cpu {

class Multiplier {
 public:
  Multiplier(const Kernels& kernels, int threads) : kernels_(kernels), scratch_(threads) {}

  void run(const Product& product);

  // A row's terms from the last product with a centred matrix.
  const RowTerms& terms(int row) const { return terms_[row]; }

 private:
  const Kernels& kernels_;
  Scratch scratch_;
  Buffer packed_;
  std::vector<RowTerms> terms_;
};

}  // namespace fg::cpu
