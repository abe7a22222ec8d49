// Writes and reads matrices in the stored layout. Portable code, so every machine stores the same.
#pragma once

#include <cstdint>
#include <functional>

#include "backend/backend.h"

namespace fg::cpu {

// Fills values[depth][16] with one panel's weights, and with zeros past the matrix's edges.
using PanelReader = std::function<void(int panel, float* values)>;

// Float (i, o) starts at data[i * input_stride + o * output_stride], aligned or not.
PanelReader read_plain(const MatrixLayout& layout, const std::byte* data, int64_t input_stride,
                       int64_t output_stride);
// It reads any precision but int4.
PanelReader read_stored(const Matrix& matrix);

// out[i] = scale * element (i, column), for layout.depth inputs. For any precision but int4.
void read_column(const Matrix& matrix, int column, float scale, float* out);

struct Encoded {
  bool in_range = true;  // false: a weight is not finite, or too large for the precision
  RoundingBounds bounds;
};

// What is known of the rows that a matrix will multiply. Either may be null.
struct InputStatistics {
  // For a centred matrix, the weight of the norm that feeds it: it tells which inputs are large.
  const float* gain = nullptr;
  // For int4, the finite moments of a sample of rows; see moments.h.
  const float* moments = nullptr;
};

// Writes layout.bytes.
Encoded encode(const MatrixLayout& layout, const PanelReader& read, const InputStatistics& inputs,
               std::byte* stored, int threads);

}  // namespace fg::cpu
