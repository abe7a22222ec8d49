// Runs the checks of back ends on every instruction set of the CPU.

#include "cpu/cpu_backend.h"
#include "tests/attention_checks.h"
#include "tests/product_checks.h"
#include "tests/selection_checks.h"

namespace fg::test {
namespace {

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

}  // namespace
}  // namespace fg::test

int main() {
  using namespace fg::test;
  for (const fg::cpu::Kernels* kernels : fg::cpu::supported_kernels()) {
    std::printf("%s\n", kernels->name);
    generator.seed(7);  // so that the data do not depend on which other tables this machine has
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
      if (!fg::is_integer(precision)) {
        test_screen(*backend, precision);
        continue;
      }
      for (int rows = 1; rows <= 13; ++rows)
        test_precision(*backend, precision, rows, 60 + 11 * rows, rows % 2, true);
      test_no_pair_overflows(*backend, precision);
    }
    for (int i = 0; i < fg::kCachePrecisions; ++i) {
      const fg::Precision cache{i};
      AttentionTest(*backend, 2, 2, 64, 0, 0, cache).run(70, 0, 4);
      AttentionTest(*backend, 6, 2, 20, 5, 12, cache).run(33, 32, 7);
      AttentionTest(*backend, 1, 1, 96, 40, 0, cache).run(17, 17, 1);
      AttentionTest(*backend, 3, 1, 3, 0, 0, cache).run(1, 0, 2);
      // Its steps cross into a third segment, from where on threads share a row.
      AttentionTest(*backend, 1, 1, 8, 30, 0, cache).run(506, 0, 3, 10);
    }
    for (const int vocabulary : {5, 16, 1000, 50257}) test_selection(*backend, vocabulary);
  }
}
