// The stored layout of matrices, the same on every device; see docs/reference/precisions.md.
//
// Output columns are cut into panels of 16, each stored whole, so that a product reads it front to
// back. Inputs and outputs are padded with zeros to multiples of 64. A panel is a row of 64-byte
// lines, and 64 inputs make a block:
//
//   float32   line: [16 columns]
//   float16   line: [2 inputs][16 columns]
//   bfloat16  line: [16 columns][2 inputs]
//   int8      line: [16 columns][4 inputs], in units of the column's scale
//   int4      block: a bfloat16 line with the scales of its two halves, then 8 lines as in int8,
//             whose low 4 bits index kInt4Levels for four inputs, and high 4 bits for the next four
//
// The integer precisions store H (w / input_scales) / 64, where H is the 64 x 64 Hadamard matrix
// of ones and minus ones, applied to each block. They are multiplied by H (x * input_scales).
#pragma once

#include <cstdint>
#include <vector>

namespace fg {

constexpr int kPanel = 16;
constexpr int kColumnGroup = 64;
constexpr int kBlock = 64;
constexpr int kLine = 64;
constexpr int kExactInputs = 8;

// Lloyd and Max's levels for a normal distribution, which is what a rotated block has.
constexpr int8_t kInt4Levels[16] = {3,  9,  15,  22,  29,  37,  48,  63,
                                    -3, -9, -15, -22, -29, -37, -48, -63};

constexpr int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

enum class Precision { kFloat32, kBfloat16, kFloat16, kInt8, kInt4 };
constexpr int kPrecisions = 5;
constexpr int kCachePrecisions = 4;  // the first ones can also be the cache's

inline std::vector<const char*> precision_names() {
  return {"float32", "bfloat16", "float16", "int8", "int4"};
}

constexpr bool is_integer(Precision precision) { return precision >= Precision::kInt8; }

constexpr int block_bytes(Precision precision) {
  constexpr int kLines[kPrecisions] = {64, 32, 32, 16, 9};
  return kLines[int(precision)] * kLine;
}

struct MatrixLayout {
  MatrixLayout() = default;

  // A vocabulary matrix (an embedding or the head) keeps at least 8 bits, and is centred.
  MatrixLayout(Precision wanted, int inputs, int outputs, bool vocabulary)
      : inputs(inputs),
        outputs(outputs),
        precision(vocabulary && wanted == Precision::kInt4 ? Precision::kInt8 : wanted),
        centred(vocabulary && wanted != Precision::kFloat32),
        depth(int(round_up(inputs, kBlock))),
        panel_bytes(int64_t(depth) / kBlock * block_bytes(precision)) {
    const int64_t columns = round_up(outputs, kColumnGroup);
    bytes = columns / kPanel * panel_bytes;
    const auto section = [&](bool present, int64_t words) {
      const int64_t start = bytes;
      if (present) bytes += round_up(4 * words, kLine);
      return start;
    };
    column_scales = section(precision == Precision::kInt8, columns);
    input_scales = section(is_integer(precision), depth);
    mean = section(centred, depth);
    exact_inputs = section(centred, kExactInputs);
    exact_weights = section(centred, columns * kExactInputs);
  }

  int inputs = 0, outputs = 0;
  Precision precision = Precision::kFloat32;
  // If set, the panels hold the columns minus their mean. The weights of the kExactInputs largest
  // inputs are zero there, and are stored in float32 instead.
  bool centred = false;
  int depth = 0;
  int64_t panel_bytes = 0, bytes = 0;

  // Offsets of what follows the panels; float32, but for the uint32 indices in exact_inputs.
  int64_t column_scales = 0, input_scales = 0, mean = 0, exact_inputs = 0;
  int64_t exact_weights = 0;  // [panel][kExactInputs][16], less the mean
};

}  // namespace fg
