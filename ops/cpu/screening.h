// Finds the best tokens of a row without reading most of the head.
//
// The screen, an int8 copy of the head, gives every logit to within a proven bound. Only the
// panels whose upper bounds reach the k-th best true logit are computed from the real weights, by
// the same arithmetic as the whole head. So the answer is bit for bit that of the whole head.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/selector.h"

namespace fg::cpu {

// Each thread has its own.
class Screening {
 public:
  explicit Screening(const Kernels& kernels) : kernels_(kernels) {}

  void reserve(const MatrixLayout& head);

  // Row `row` of head.out holds the screen's logits, and `terms` that product's record of the row.
  void answer(const Product& head, const Screen& screen, int row, const RowTerms& terms,
              Selector& selector, Query& query);

 private:
  const Kernels& kernels_;
  std::vector<float> logits_, packed_, spare_;
  std::vector<char> computed_;  // per panel
};

}  // namespace fg::cpu
