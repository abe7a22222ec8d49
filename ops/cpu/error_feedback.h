// How the rounding error of one weight is best made up for by the later weights of its column.
//
// With e a column's errors and M the moments of its rotated inputs, the outputs' squared error is
// e'Me. M is factored as F'DF, with F lower triangular and of unit diagonal, and D diagonal. The
// error is then the sum of D[i] * (e[i] + sum of F[i][j] * e[j] for j < i)^2, so weight i should be
// rounded after that inner sum is added to it. This is the method of GPTQ, in the form of QuIP.
#pragma once

#include <cstdint>
#include <vector>

namespace fg::cpu {

class ErrorFeedback {
 public:
  // `moments` are as in moments.h, of inputs that are then multiplied by `scales` and rotated.
  ErrorFeedback(const float* moments, const float* scales, int inputs, int depth, int threads);

  // The first input whose error reaches input i. It is a multiple of kBlock.
  int first_source(int i) const { return i / span_ * span_; }
  // F[i][j], for j from first_source(i) on.
  const float* shares(int i) const { return &factor_[int64_t(i) * span_]; }
  // D[i], in arbitrary units.
  float importance(int i) const { return shares(i)[i % span_]; }

 private:
  int span_;
  std::vector<float> factor_;  // [depth][span], with D in place of F's diagonal
};

}  // namespace fg::cpu
