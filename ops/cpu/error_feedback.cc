#include "cpu/error_feedback.h"

#include <algorithm>

#include "cpu/hadamard.h"
#include "cpu/moments.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// A symmetric matrix, in double precision because huge inputs cancel each other here.
struct Square {
  explicit Square(int size) : size(size), values(int64_t(size) * size) {}
  double* operator[](int64_t row) { return &values[row * size]; }

  int size;
  std::vector<double> values;
};

void transpose(Square& matrix) {
  for (int i = 0; i < matrix.size; ++i) {
    for (int j = 0; j < i; ++j) std::swap(matrix[i][j], matrix[j][i]);
  }
}

void rotate_rows(Square& matrix, int threads) {
  parallel_for(threads, matrix.size, [&](int64_t i, int) { hadamard<1>(matrix[i], matrix.size); });
}

// Takes the share of the finished row `source` out of an earlier row.
void eliminate(Square& matrix, int source, int row) {
  const double* from = matrix[source];
  const double share = from[row] / from[source];
  double* to = matrix[row];
  for (int j = 0; j <= row; ++j) to[j] -= share * from[j];
}

// Leaves D[i] * F[i] in the lower triangle's row i. It works upwards, a block of rows at a time,
// which stay in the processor's cache while all earlier rows pass by.
void factorise(Square& matrix, int threads) {
  constexpr int kRows = 16;
  for (int begin = matrix.size - kRows; begin >= 0; begin -= kRows) {
    for (int source = begin + kRows - 1; source > begin; --source) {
      for (int row = begin; row < source; ++row) eliminate(matrix, source, row);
    }
    parallel_for(threads, begin, [&](int64_t row, int) {
      for (int source = begin; source < begin + kRows; ++source) {
        eliminate(matrix, source, int(row));
      }
    });
  }
}

}  // namespace

ErrorFeedback::ErrorFeedback(const float* moments, const float* scales, int inputs, int depth,
                             int threads)
    : span_(moment_span(depth)), factor_(int64_t(depth) * span_) {
  std::vector<double> squares(inputs);
  for (int64_t i = 0; i < inputs; ++i) {
    squares[i] = double(moments[i * span_ + i % span_]) * scales[i] * scales[i];
  }
  std::sort(squares.begin(), squares.end());
  // Most inputs of a ReLU layer may be zero throughout, and all are if no text reached the matrix.
  const double unit = std::max({squares[inputs / 2], squares.back() * 1e-9, 1e-30});
  // The moments come from a sample, so each input is given some noise of its own, and more for a
  // small sample. It is this share of the input's own square and of the median input's. The mean
  // would be swamped by a few huge inputs.
  const double noise = 0.01 + 0.5 * span_ / (moments[moment_floats(depth) - 1] + 1);
  for (int64_t first = 0; first < depth; first += span_) {
    Square matrix(int(std::min<int64_t>(span_, depth - first)));
    for (int i = 0; i < matrix.size; ++i) {
      const float* row = moments + (first + i) * span_;
      const double scale = scales[first + i] / unit;
      for (int j = 0; j < matrix.size; ++j) matrix[i][j] = row[j] * scale * scales[first + j];
      matrix[i][i] += noise * (matrix[i][i] + 1);
    }
    rotate_rows(matrix, threads);
    transpose(matrix);
    rotate_rows(matrix, threads);
    factorise(matrix, threads);
    for (int i = 0; i < matrix.size; ++i) {
      float* row = &factor_[(first + i) * span_];
      for (int j = 0; j < i; ++j) row[j] = float(matrix[i][j] / matrix[i][i]);
      row[i] = float(matrix[i][i]);
    }
  }
}

}  // namespace fg::cpu
