// Work on weights as they are stored, outside any engine.
#pragma once

#include <cstdint>

#include "backend/backend.h"
#include "include/fast_generation.h"

namespace fg::cpu {

// Float (i, o) starts at data[i * input_stride + o * output_stride], aligned or not.
struct PlainMatrix {
  const std::byte* data;
  int64_t inputs, outputs, input_stride, output_stride;
};

// Writes packed_bytes(precision, inputs, outputs) bytes.
void pack(Precision precision, const PlainMatrix& matrix, void* packed);

// out[i] = scale * element (i, column)
void unpack_column(const Matrix& matrix, int column, float scale, float* out);

// Changes when any byte does, but for odds of about 2^-32. Runs at the speed of memory.
uint64_t checksum(const fg_weight* weights, int64_t count);

}  // namespace fg::cpu
