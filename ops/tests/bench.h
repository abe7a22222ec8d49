// What the tests of back ends share.
#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/stored.h"
#include "tests/check.h"

namespace fg::test {

using Floats = std::vector<float>;

// Puts host arrays on a back end, and keeps them alive.
struct Bench {
  template <class T>
  Device<T> put(const std::vector<T>& values) {
    const Buffer& buffer = buffers.emplace_back(backend.allocate(values.size() * sizeof(T)));
    backend.upload(values.data(), buffer.as<std::byte>(), buffer.bytes);
    return buffer.as<T>();
  }

  Rows put_rows(const Floats& values, int width) {
    const int count = int(values.size()) / width, stride = int(round_up(width, kPanel));
    Floats padded(size_t(count) * stride, NAN);  // padding must never reach a result
    for (int i = 0; i < count; ++i) std::copy_n(&values[i * width], width, &padded[i * stride]);
    return {put(padded), count, width, stride};
  }

  Matrix put_matrix(const Floats& values, int inputs, int outputs,
                    Precision precision = Precision::kFloat32, bool vocabulary = false) {
    const MatrixLayout layout(precision, inputs, outputs, vocabulary);
    std::vector<std::byte> packed(layout.bytes);
    const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
    const auto read = cpu::read_plain(layout, bytes, outputs * 4, 4);
    CHECK(cpu::encode(layout, read, {}, packed.data(), 2).in_range, "out of range");
    return {put(packed), layout};
  }

  // Answers a query on these logits: they are the bias of a head of zeros.
  void select(const Floats& logits, Query& query) {
    const int size = int(logits.size());
    const Linear head{put_matrix(Floats(size), 1, size), put(logits)};
    backend.select({put_rows({1}, 1), put_rows(logits, size), head}, nullptr, &query);
  }

  Floats get(const Rows& rows) {
    Floats values(size_t(rows.count) * rows.width);
    backend.download(rows, values.data());
    return values;
  }

  // Whether a row's result has the same bits in any batch.
  bool repeats_bits() const { return backend.device() == std::string("cpu"); }

  Backend& backend;
  std::vector<Buffer> buffers = {};
};

inline bool close(double actual, double expected, double tolerance) {
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

}  // namespace fg::test
