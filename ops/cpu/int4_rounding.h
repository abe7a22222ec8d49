// Rounds one panel of rotated weights, values[depth][16], to int4 in the stored layout.
#pragma once

#include <cstddef>

#include "cpu/error_feedback.h"

namespace fg::cpu {

// Rounds each weight to its nearest level.
void write_int4(const float* values, int depth, std::byte* panel);

// Makes up for each weight's error in the later ones. It leaves the errors in `values`.
void write_int4(float* values, int depth, const ErrorFeedback& feedback, std::byte* panel);

}  // namespace fg::cpu
