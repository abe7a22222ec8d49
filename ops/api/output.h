// Copies a request's published results into the plain structs of fg_read.
#pragma once

#include <vector>

#include "engine/request.h"
#include "include/fast_generation.h"

namespace fg {

// Owns the arrays that an fg_output points to. Each read reuses their memory.
class OutputBuffer {
 public:
  // Leaves out the first `skip` tokens of each hypothesis. Throws the request's error, if any.
  fg_output read(const Request& request, size_t skip);

 private:
  void append(const Hypothesis& hypothesis, size_t skip);

  std::vector<fg_hypothesis> hypotheses_;
  std::vector<int32_t> ids_;
  std::vector<float> log_probs_;
  std::vector<fg_top_log_probs> top_log_probs_;
};

}  // namespace fg
