// Holds every instruction set's back end to slow versions in double precision.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/cpu_backend.h"
#include "cpu/stored.h"
#include "engine/batch.h"
#include "tests/check.h"

namespace fg::test {
namespace {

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
    CHECK(cpu::encode(layout, read, nullptr, packed.data(), 2).in_range, "out of range");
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

  Backend& backend;
  std::vector<Buffer> buffers = {};
};

double activate(Activation activation, double x) {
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

bool close(double actual, double expected, double tolerance) {
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

void test_activations(Backend& backend) {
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

void test_product(Backend& backend, int count, int inputs, int outputs, int variant) {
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

  // The last row alone has the very same bits.
  product.in = product.in.rows(count - 1, 1);
  product.out = bench.put_rows({before.end() - outputs, before.end()}, outputs);
  backend.multiply(product);
  CHECK(bench.get(product.out) == Floats(actual.end() - outputs, actual.end()), count, " rows");
}

// The root mean square error, as a share of the outputs', that each precision stays below.
constexpr double kRelativeErrors[kPrecisions] = {1e-6, 3e-3, 3e-4, 0.013, 0.11};

void test_precision(Backend& backend, Precision precision, int count, int inputs, bool vocabulary) {
  constexpr int kOutputs = 150;
  Bench bench{backend};
  const Floats x = random_floats(count * inputs), weights = random_floats(inputs * kOutputs);
  const Matrix matrix = bench.put_matrix(weights, inputs, kOutputs, precision, vocabulary);
  const double allowed = kRelativeErrors[int(matrix.layout.precision)];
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
  CHECK(bench.get(product.out) == Floats(actual.end() - kOutputs, actual.end()), count, " rows");

  if (!vocabulary) return;
  const std::vector<int32_t> ids = {0, 21, kOutputs - 1};
  const Rows embedded = bench.put_rows(Floats(ids.size() * inputs), inputs);
  backend.embed(matrix, bench.put(ids), 2, embedded);
  check(bench.get(embedded),
        [&](size_t at) { return 2.0 * weights[at % inputs * kOutputs + ids[at / inputs]]; });
}

// Columns that differ by less than int8 can tell, behind inputs of very different sizes.
void test_screen(Backend& backend, Precision precision) {
  constexpr int kRows = 12, kInputs = 100, kVocabulary = 1500;
  Bench bench{backend};
  Floats weights = random_floats(kInputs * kVocabulary), x = random_floats(kRows * kInputs);
  const Floats nudges = random_floats(weights.size(), 0.004f);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (i % kVocabulary >= 50) weights[i] = weights[i - i % kVocabulary / 50 * 50] + nudges[i];
  }
  for (int r = 0; r < kRows; r += 3) x[r * kInputs + 70] *= 300;
  const Product head{bench.put_rows(x, kInputs),
                     bench.put_rows(Floats(kRows * kVocabulary), kVocabulary),
                     {bench.put_matrix(weights, kInputs, kVocabulary, precision, true), {}}};
  Screen screen{bench.put_matrix(weights, kInputs, kVocabulary, Precision::kInt8, true), {}};
  screen.bounds = *backend.convert(head.linear.matrix, {}, screen.matrix);

  std::vector<Query> whole(kRows);
  for (int r = 0; r < kRows; ++r) {
    whole[r].count = 1 + r % 4;
    whole[r].banned = {{100 * r, 100 * r + 300}};
    whole[r].penalty = r % 2 ? 0.99f : 1.01f;
    for (int token = r; token < kVocabulary; token += 7) whole[r].penalised.push_back(token);
  }
  std::vector<Query> screened = whole, unbounded = whole;
  backend.select(head, nullptr, whole.data());
  backend.select(head, &screen, screened.data());
  screen.bounds = {};
  backend.select(head, &screen, unbounded.data());
  const auto same = [](const Query& a, const Query& b) {
    return std::equal(a.candidates.begin(), a.candidates.end(), b.candidates.begin(),
                      b.candidates.end(), [](const Candidate& p, const Candidate& q) {
                        return p.token == q.token && p.logit == q.logit;
                      });
  };
  CHECK(std::equal(whole.begin(), whole.end(), screened.begin(), same), "the screen lost a token");
  CHECK(!std::equal(whole.begin(), whole.end(), unbounded.begin(), same),
        "the test needs no bound");
}

// A prompt, then beams that are shuffled at every step, in a cache of two layers.
class AttentionTest {
 public:
  AttentionTest(Backend& backend, int heads, int key_heads, int size, int reach)
      : bench_{backend},
        heads_(heads),
        size_(size),
        reach_(reach),
        shape_{2, key_heads, size},
        pages_(backend, shape_),
        bias_(random_floats(heads * (2 * reach + 1))) {}

  void run(int prompt, int visible, int beams) {
    std::vector<Track> tracks(1);
    std::vector<Floats> histories(1);
    Batch batch;
    for (int i = 0; i < prompt; ++i) batch.add({}, tracks[0].append(pages_));
    batch.self.add_sequence(tracks[0], prompt, visible);
    check(batch, std::vector<Floats*>(prompt, &histories[0]));

    for (int position = prompt; position < prompt + 20; ++position) {
      std::vector<int> parents;
      std::vector<Floats> inherited;
      for (int i = 0; i < beams; ++i) {
        parents.push_back(int(generator() % tracks.size()));
        inherited.push_back(histories[parents.back()]);
      }
      tracks = Track::reorder(std::move(tracks), parents);
      histories = inherited;
      int shared = position;
      for (const Track& track : tracks) shared = std::min(shared, track.shared_length(tracks[0]));
      CHECK(shared >= prompt, "beams share ", shared);
      batch = {};
      batch.self.open_group(shared);
      std::vector<Floats*> owners;
      for (int i = 0; i < beams; ++i) {
        batch.add({}, tracks[i].append(pages_));
        batch.self.add_row({batch.self.add_runs(tracks[i]), position + 1, position});
        owners.push_back(&histories[i]);
      }
      check(batch, owners);
    }
    tracks.clear();
    CHECK(pages_.bytes_in_use() == 0, "pages leak");
  }

 private:
  void check(const Batch& batch, const std::vector<Floats*>& histories) {
    const int width = heads_ * size_, pair = 2 * shape_.heads * size_;
    const Floats queries = random_floats(batch.size() * width);
    const Floats fresh = random_floats(batch.size() * pair);
    for (int i = 0; i < batch.size(); ++i) {
      histories[i]->insert(histories[i]->end(), &fresh[i * pair], &fresh[i * pair] + pair);
    }
    bench_.backend.store(bench_.put_rows(fresh, pair), shape_, 1, bench_.put(batch.slots));
    const AttentionPlan& plan = batch.self;
    const Attention attention{
        bench_.put_rows(queries, width),
        bench_.put_rows(queries, width),
        shape_,
        1,
        {bench_.put(plan.runs), bench_.put(plan.rows), bench_.put(plan.groups), 1},
        0.3f,
        reach_ ? bench_.put(bias_) : Device<float>(),
        reach_};
    bench_.backend.attend(attention);
    const Floats actual = bench_.get(attention.out);

    for (int at = 0; at < batch.size() * width; at += size_) {
      const int head = at % width / size_;
      const AttentionRow& row = plan.rows[at / width];
      const float* key = histories[at / width]->data() + head / (heads_ / shape_.heads) * size_;
      std::vector<double> mixed(size_);
      double total = 0;
      for (int j = 0; j < row.keys; ++j, key += pair) {
        double score = 0.3 * std::inner_product(key, key + size_, &queries[at], 0.0);
        const int distance = std::clamp(j - row.position, -reach_, reach_);
        if (reach_) score += bias_[head * (2 * reach_ + 1) + reach_ + distance];
        total += std::exp(score);
        for (int c = 0; c < size_; ++c) mixed[c] += std::exp(score) * key[pair / 2 + c];
      }
      for (int c = 0; c < size_; ++c) {
        CHECK(close(actual[at + c], mixed[c] / total, 1e-5), "position ", row.position);
      }
    }
  }

  Bench bench_;
  int heads_, size_, reach_;
  CacheShape shape_;
  PageSource pages_;
  Floats bias_;
};

void test_selection(Backend& backend, int vocabulary) {
  Bench bench{backend};
  Floats logits = random_floats(vocabulary, 4);
  Query query;
  query.count = 9;
  query.want_log_probs = true;
  query.banned = {{1, 3}};
  bench.select(logits, query);

  std::vector<int> order = {0};
  for (int token = 3; token < vocabulary; ++token) order.push_back(token);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  double total = 0;
  for (const int token : order) total += std::exp(double(logits[token]));
  CHECK(query.candidates.size() == std::min<size_t>(9, order.size()), vocabulary);
  for (size_t i = 0; i < query.candidates.size(); ++i) {
    CHECK(query.candidates[i].token == order[i], "place ", i);
    CHECK(close(query.candidates[i].log_prob, logits[order[i]] - std::log(total), 2e-5), i);
  }

  logits.back() = NAN;
  for (const Query::Mode mode : {Query::Mode::kBest, Query::Mode::kSample}) {
    query = {};
    query.mode = mode;
    bench.select(logits, query);
    CHECK(query.not_finite && query.candidates.empty(), "NaN went unnoticed");
  }
}

}  // namespace
}  // namespace fg::test

int main() {
  using namespace fg::test;
  for (const fg::cpu::Kernels* kernels : fg::cpu::supported_kernels()) {
    std::printf("%s\n", kernels->name);
    const auto backend = fg::cpu::make_backend(*kernels, 3);
    test_activations(*backend);
    for (int rows = 1; rows <= 30; ++rows) test_product(*backend, rows, 7 + 19 * rows, 75, rows);
    test_product(*backend, 301, 48, 200, 4);
    test_product(*backend, 3, 1024, 130, 8);
    for (int i = 0; i < fg::kPrecisions; ++i) {
      const fg::Precision precision{i};
      for (int rows = 1; rows <= 26; ++rows)
        test_precision(*backend, precision, rows, 60 + 5 * rows, rows % 2);
      test_precision(*backend, precision, 140, 64, false);
      test_precision(*backend, precision, 5, 1100, false);
      if (!fg::is_integer(precision)) test_screen(*backend, precision);
    }
    AttentionTest(*backend, 2, 2, 64, 0).run(70, 0, 4);
    AttentionTest(*backend, 6, 2, 20, 5).run(33, 32, 7);
    AttentionTest(*backend, 1, 1, 96, 40).run(17, 17, 1);
    AttentionTest(*backend, 3, 1, 3, 0).run(1, 0, 2);
    for (const int vocabulary : {5, 16, 1000, 50257}) test_selection(*backend, vocabulary);
  }
}
