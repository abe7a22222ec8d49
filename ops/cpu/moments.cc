#include "cpu/moments.h"

#include <algorithm>

#include "cpu/stored.h"

namespace fg::cpu {

void MomentRecorder::add(const Product& product) {
  const Matrix& matrix = product.linear.matrix;
  const auto found = arrays_.find(matrix.data.address);
  if (found == arrays_.end()) return;
  const Rows& in = product.in;
  const int depth = matrix.layout.depth, inputs = matrix.layout.inputs, span = moment_span(depth);
  rows_.assign(int64_t(in.count) * depth, 0);
  for (int64_t i = 0; i < in.count; ++i) {
    const float* from = in.data.address + i * in.stride;
    if (product.norm.weight) {
      kernels_.normalise(product.norm, from, inputs, &rows_[i * depth]);
    } else {
      std::copy_n(from, inputs, &rows_[i * depth]);
    }
  }
  for (int first = 0; first < inputs; first += span) {
    add_span(in.count, depth, first, std::min(span, inputs - first), found->second);
  }
  found->second[moment_floats(depth) - 1] += float(in.count);
}

// The moments are the transposed rows times the rows, which is an ordinary float32 product.
void MomentRecorder::add_span(int count, int depth, int first, int width, float* moments) {
  const MatrixLayout layout(Precision::kFloat32, count, width, false);
  if (panels_.bytes < size_t(layout.bytes)) panels_ = allocate_block(layout.bytes);
  const auto* rows = reinterpret_cast<const std::byte*>(&rows_[first]);
  encode(layout, read_plain(layout, rows, depth * sizeof(float), sizeof(float)), {},
         panels_.as<std::byte>().address, threads_);

  const int64_t stride = layout.depth + kPanel;
  transposed_.resize(width * stride);
  for (int i = 0; i < width; ++i) {
    for (int64_t r = 0; r < count; ++r) transposed_[i * stride + r] = rows_[r * depth + first + i];
  }
  const int64_t span = moment_span(depth);
  Product product{{{transposed_.data()}, width, count, stride},
                  {{moments + first * span}, width, width, span},
                  {{panels_.as<std::byte>(), layout}, {}}};
  product.add_to_out = true;
  multiplier_.run(product);
}

}  // namespace fg::cpu
