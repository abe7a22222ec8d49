#include <algorithm>

#include "cpu/hadamard.h"
#include "cpu/half.h"
#include "cpu/stored.h"

namespace fg::cpu {
namespace {

// Columns [first, first + Lanes) of one panel into values[depth][Lanes].
template <int Lanes>
void decode(const Matrix& matrix, int first, float* values) {
  const MatrixLayout& layout = matrix.layout;
  const std::byte* panel = matrix.data.address + first / kPanel * layout.panel_bytes;
  const auto floats = [&](int64_t offset) {
    return reinterpret_cast<const float*>(matrix.data.address + offset);
  };
  const auto fill = [&](const auto& element) {
    for (int i = 0; i < layout.depth; ++i) {
      for (int c = 0; c < Lanes; ++c) values[i * Lanes + c] = element(i, first % kPanel + c);
    }
  };
  const auto* halves = reinterpret_cast<const uint16_t*>(panel);
  if (layout.precision == Precision::kFloat32) {
    fill([&](int i, int c) { return reinterpret_cast<const float*>(panel)[i * kPanel + c]; });
  } else if (layout.precision == Precision::kFloat16) {
    fill([&](int i, int c) { return from_float16(halves[i * kPanel + c]); });
  } else if (layout.precision == Precision::kBfloat16) {
    fill([&](int i, int c) { return from_bfloat16(halves[(i / 2 * kPanel + c) * 2 + i % 2]); });
  } else {
    fill([&](int i, int c) { return float(int8_t(panel[(i / 4 * kPanel + c) * 4 + i % 4])); });
    hadamard<Lanes>(values, layout.depth);
    const float *rows = floats(layout.input_scales),
                *columns = floats(layout.column_scales) + first;
    for (int i = 0; i < layout.depth; ++i) {
      for (int c = 0; c < Lanes; ++c) values[i * Lanes + c] *= rows[i] * columns[c];
    }
  }
  if (!layout.centred) return;

  const auto* exact = reinterpret_cast<const uint32_t*>(floats(layout.exact_inputs));
  const float* weights =
      floats(layout.exact_weights) + int64_t(first / kPanel) * kExactInputs * kPanel;
  for (int e = 0; e < kExactInputs; ++e) {
    std::copy_n(weights + e * kPanel + first % kPanel, Lanes,
                values + exact[e] % layout.depth * Lanes);
  }
  for (int i = 0; i < layout.depth; ++i) {
    for (int c = 0; c < Lanes; ++c) values[i * Lanes + c] += floats(layout.mean)[i];
  }
}

void clear_edges(const MatrixLayout& layout, int panel, float* values) {
  const int columns = std::clamp(layout.outputs - panel * kPanel, 0, kPanel);
  for (int i = columns == kPanel ? layout.inputs : 0; i < layout.depth; ++i) {
    std::fill(values + i * kPanel + (i < layout.inputs ? columns : 0), values + (i + 1) * kPanel,
              0.f);
  }
}

}  // namespace

PanelReader read_plain(const MatrixLayout& layout, const std::byte* data, int64_t input_stride,
                       int64_t output_stride) {
  return [=](int panel, float* values) {
    const int columns = std::min(kPanel, layout.outputs - panel * kPanel);
    for (int64_t i = 0; i < layout.inputs && columns > 0; ++i) {
      const std::byte* from = data + i * input_stride + panel * kPanel * output_stride;
      if (columns == kPanel && output_stride == sizeof(float)) {
        std::memcpy(values + i * kPanel, from, kLine);
        continue;
      }
      for (int c = 0; c < columns; ++c) {
        std::memcpy(values + i * kPanel + c, from + c * output_stride, sizeof(float));
      }
    }
    clear_edges(layout, panel, values);
  };
}

PanelReader read_stored(const Matrix& matrix) {
  return [=](int panel, float* values) {
    decode<kPanel>(matrix, panel * kPanel, values);
    clear_edges(matrix.layout, panel, values);
  };
}

void read_column(const Matrix& matrix, int column, float scale, float* out) {
  decode<1>(matrix, column, out);
  for (int i = 0; i < matrix.layout.depth; ++i) out[i] *= scale;
}

}  // namespace fg::cpu
