// Compares any back end's products with slow versions in double precision.
#pragma once

#include <numeric>

#include "tests/bench.h"

namespace fg::test {

inline double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kGelu:
      return x * (1 + std::erf(x / std::sqrt(2))) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kNone:
      break;
  }
  return x;
}

inline void test_activations(Backend& backend) {
  Bench bench{backend};
  Floats inputs = {-1e9f, -200, 200, 1e9f};
  for (float x = -12; x < 12; x += 0.013f) inputs.push_back(x);
  const Rows in = bench.put_rows(inputs, 1), out = bench.put_rows(inputs, 1);
  for (int i = 0; i < int(Activation::kNone); ++i) {
    backend.multiply({in, out, {bench.put_matrix({1}, 1, 1), {}}, {}, 1, Activation(i)});
    const Floats actual = bench.get(out);
    for (size_t j = 0; j < inputs.size(); ++j) {
      CHECK(close(actual[j], activate(Activation(i), inputs[j]), 4e-7), i, " at ", inputs[j]);
    }
  }
}

inline void test_product(Backend& backend, int count, int inputs, int outputs, int variant) {
  Bench bench{backend};
  const bool gated = variant % 4 == 3, normed = variant % 3 > 0;
  const int columns = gated ? int(2 * round_up(outputs, kPanel)) : outputs;
  const Floats x = random_floats(count * inputs), before = random_floats(count * outputs);
  const Floats weights = random_floats(inputs * columns, 1 / std::sqrt(float(inputs)));
  const Floats bias = random_floats(columns), gain = random_floats(inputs);
  const Floats shift = random_floats(inputs);
  Product product{bench.put_rows(x, inputs),
                  bench.put_rows(before, outputs),
                  {bench.put_matrix(weights, inputs, columns), bench.put(bias)}};
  if (normed) product.norm = {bench.put(gain), bench.put(shift), 1e-3f, variant % 3 == 1};
  product.scale = 0.75;
  product.activation = Activation(variant % 5);
  product.gated = gated;
  product.add_to_out = variant % 2;
  backend.multiply(product);
  const Floats actual = bench.get(product.out);

  for (int r = 0; r < count; ++r) {
    std::vector<double> row(&x[r * inputs], &x[r * inputs] + inputs);
    if (normed) {
      const double mean = std::accumulate(row.begin(), row.end(), 0.0) / inputs;
      for (double& value : row) value -= product.norm.subtract_mean ? mean : 0;
      const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / inputs;
      for (int i = 0; i < inputs; ++i) {
        row[i] = row[i] / std::sqrt(variance + 1e-3) * gain[i] + shift[i];
      }
    }
    const auto column = [&](int c) {
      double sum = bias[c];
      for (int i = 0; i < inputs; ++i) sum += 0.75 * row[i] * weights[i * columns + c];
      return sum;
    };
    for (int o = 0; o < outputs; ++o) {
      const int c = gated ? o + o / kPanel * kPanel : o;
      double expected = activate(product.activation, column(c)) * (gated ? column(c + kPanel) : 1);
      if (product.add_to_out) expected += before[r * outputs + o];
      CHECK(close(actual[r * outputs + o], expected, 1e-5), count, "x", inputs, "x", outputs);
    }
  }

  if (!bench.repeats_bits()) return;
  product.in = product.in.rows(count - 1, 1);
  product.out = bench.put_rows({before.end() - outputs, before.end()}, outputs);
  backend.multiply(product);
  CHECK(bench.get(product.out) == Floats(actual.end() - outputs, actual.end()), count, " rows");
}

// The root mean square error, as a share of the outputs', that each precision stays below.
constexpr double kRelativeErrors[kPrecisions] = {1e-6, 3e-3, 3e-4, 0.013, 0.11};

inline void test_precision(Backend& backend, Precision precision, int count, int inputs,
                           bool vocabulary, bool coarse_rows = false) {
  constexpr int kOutputs = 150;
  Bench bench{backend};
  const Floats x = random_floats(count * inputs), weights = random_floats(inputs * kOutputs);
  const Matrix matrix = bench.put_matrix(weights, inputs, kOutputs, precision, vocabulary);
  // A GPU's tensor cores round the rows to float16 as well.
  const bool rounds_rows = precision == Precision::kFloat16 && !bench.repeats_bits();
  const double allowed = kRelativeErrors[int(matrix.layout.precision)] * (rounds_rows ? 1.4 : 1);
  const auto check = [&](const Floats& actual, const auto& expected) {
    double error = 0, size = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      error += std::pow(actual[i] - expected(i), 2), size += std::pow(expected(i), 2);
    }
    CHECK(std::sqrt(error / size) < allowed, std::sqrt(error / size), " in precision ",
          int(precision), " with ", count, " rows");
  };
  Product product{
      bench.put_rows(x, inputs), bench.put_rows(Floats(count * kOutputs), kOutputs), {matrix, {}}};
  product.coarse_rows = coarse_rows;
  backend.multiply(product);
  const Floats actual = bench.get(product.out);
  check(actual, [&](size_t at) {
    double sum = 0;
    for (int i = 0; i < inputs; ++i)
      sum += double(x[at / kOutputs * inputs + i]) * weights[i * kOutputs + at % kOutputs];
    return sum;
  });

  product.in = product.in.rows(count - 1, 1);
  product.out = product.out.rows(0, 1);
  backend.multiply(product);
  const Floats alone = bench.get(product.out);
  CHECK(!bench.repeats_bits() || alone == Floats(actual.end() - kOutputs, actual.end()), count,
        " rows");

  if (!vocabulary) return;
  const std::vector<int32_t> ids = {0, 21, kOutputs - 1};
  const Rows embedded = bench.put_rows(Floats(ids.size() * inputs), inputs);
  backend.embed(matrix, bench.put(ids), 2, embedded);
  check(bench.get(embedded),
        [&](size_t at) { return 2.0 * weights[at % inputs * kOutputs + ids[at / inputs]]; });
}

// Rotated rows and weights whose values all have the largest size give the largest sums of pairs.
inline void test_no_pair_overflows(Backend& backend, Precision precision) {
  Bench bench{backend};
  Floats x(kBlock), weights(kBlock * kPanel);
  x[0] = 1;
  for (int c = 0; c < kPanel; ++c) weights[c] = c % 2 ? 1 : -1;
  const Matrix matrix = bench.put_matrix(weights, kBlock, kPanel, precision);
  Product product{bench.put_rows(x, kBlock), bench.put_rows(Floats(kPanel), kPanel), {matrix, {}}};
  product.coarse_rows = true;
  backend.multiply(product);
  const Floats actual = bench.get(product.out);
  for (int c = 0; c < kPanel; ++c) CHECK(close(actual[c], weights[c], 0.01), actual[c]);
}

}  // namespace fg::test
