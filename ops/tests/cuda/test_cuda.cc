// The CUDA back end's kernel suite, on a GPU or on the emulator. Arguments name the parts to run.

#include <map>

#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "tests/attention_checks.h"
#include "tests/product_checks.h"
#include "tests/selection_checks.h"

namespace fg::test {
namespace {

Backend& cpu_backend() {
  static const auto backend = cpu::make_backend(cpu::choose_kernels(), 1);
  return *backend;
}

void test_thin_products(Backend& gpu) {
  for (int rows = 1; rows <= 12; ++rows) test_product(gpu, rows, 7 + 29 * rows, 75, rows);
  // Deeper than shared memory holds, at each height.
  test_product(gpu, 1, 4300, 70, 7);
  test_product(gpu, 3, 2100, 70, 8);
  test_product(gpu, 9, 1100, 70, 11);
  for (int i = 0; i < kPrecisions; ++i) {
    for (const int rows : {1, 2, 5, 17}) test_precision(gpu, Precision(i), rows, 130, rows % 2);
    test_precision(gpu, Precision(i), 6, 1100, false);
  }
}

void test_wide_products(Backend& gpu) {
  test_activations(gpu);
  for (int variant = 0; variant < 4; ++variant) test_product(gpu, 66, 100, 300, variant);
  for (int i = 0; i < kPrecisions; ++i) {
    for (const bool vocabulary : {false, true})
      test_precision(gpu, Precision(i), 65, 600, vocabulary);
  }

  // Rows far outside float16's range, with float16 weights.
  Bench bench{gpu};
  Floats x = random_floats(70 * 8);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= i / 8 % 2 ? 1e9f : 1e-9f;
  Floats identity(8 * 8);
  for (int i = 0; i < 8; ++i) identity[i * 9] = 1;
  const Rows out = bench.put_rows(Floats(x.size()), 8);
  gpu.multiply(
      {bench.put_rows(x, 8), out, {bench.put_matrix(identity, 8, 8, Precision::kFloat16), {}}});
  const Floats actual = bench.get(out);
  for (size_t i = 0; i < x.size(); ++i) CHECK(std::abs(actual[i] / x[i] - 1) < 1e-3, x[i]);
}

// So many rows that the product is cut into strips of columns. The CPU is the reference.
void test_strips(Backend& gpu) {
  constexpr int kRows = 2100, kInputs = 3, kOutputs = 2040, kColumns = 4096;
  const Floats x = random_floats(kRows * kInputs), weights = random_floats(kInputs * kColumns);
  const Floats bias = random_floats(kColumns);
  const auto on = [&](Backend& backend) {
    Bench bench{backend};
    Product product{bench.put_rows(x, kInputs),
                    bench.put_rows(Floats(kRows * kOutputs), kOutputs),
                    {bench.put_matrix(weights, kInputs, kColumns), bench.put(bias)}};
    product.gated = true;
    backend.multiply(product);
    return bench.get(product.out);
  };
  const Floats actual = on(gpu), expected = on(cpu_backend());
  for (size_t i = 0; i < actual.size(); ++i) CHECK(close(actual[i], expected[i], 1e-4), i);
}

void test_rowwise(Backend& gpu) {
  constexpr int kWidth = 300;
  const Floats table = random_floats(5 * kWidth), start = random_floats(4 * kWidth);
  const Floats gain = random_floats(kWidth), shift = random_floats(kWidth);
  for (const bool add : {false, true}) {
    const auto on = [&](Backend& backend) {
      Bench bench{backend};
      const Rows rows = bench.put_rows(start, kWidth);
      backend.gather(bench.put_rows(table, kWidth), bench.put<int32_t>({4, -1, 0, 4}), add, rows);
      backend.normalise({bench.put(gain), add ? bench.put(shift) : Device<float>(), 1e-3f, add},
                        rows);
      return bench.get(rows);
    };
    const Floats actual = on(gpu), expected = on(cpu_backend());
    for (size_t i = 0; i < actual.size(); ++i) CHECK(close(actual[i], expected[i], 1e-5), i);
  }
}

void test_attention(Backend& gpu) {
  AttentionTest(gpu, 2, 2, 64, 0).run(50, 0, 4);
  AttentionTest(gpu, 6, 2, 20, 5, 12).run(33, 32, 3, 4);
  AttentionTest(gpu, 1, 1, 80, 40, 80).run(290, 0, 3, 6);  // more keys than one round takes
  AttentionTest(gpu, 1, 1, 512, 0).run(33, 33, 1, 2);      // too large for a tile
  AttentionTest(gpu, 3, 1, 3, 0, 2).run(1, 0, 2);
}

Query random_query(int vocabulary, int variant) {
  const auto below = [](int limit) { return int(generator() % limit); };
  const auto one_of = [&](const auto& choices) { return choices[below(int(choices.size()))]; };
  const auto ranges = [&](int count) {
    std::vector<TokenRange> made;
    for (int i = 0; i < count; ++i) {
      const int begin = below(vocabulary);
      made.push_back({begin, std::min(vocabulary, begin + 1 + below(vocabulary / 20 + 1))});
    }
    return made;
  };
  using Mode = Query::Mode;
  constexpr Mode kModes[] = {Mode::kBest,   Mode::kSample,    Mode::kSample, Mode::kSample,
                             Mode::kSample, Mode::kPerturbed, Mode::kTarget, Mode::kCopy};
  Query query;
  query.mode = kModes[variant % std::size(kModes)];
  query.random_key = generator();
  query.want_log_probs = below(2) || query.mode == Mode::kTarget;
  query.target = below(vocabulary);
  query.masked = ranges(below(3));
  query.banned = ranges(one_of(std::vector{0, 2, 20}));
  query.penalty = 1.7f;
  for (int token = below(2) * vocabulary; token < vocabulary; token += 1 + below(4)) {
    query.penalised.push_back(token);
  }
  if (query.mode == Mode::kSample) {
    query.temperature = query.log_prob_temperature = one_of(Floats{0.3f, 1, 4});
    query.top_k = variant % 2 ? std::min(vocabulary, one_of(std::vector{2, 40, 600})) : 0;
    query.top_p = variant / 2 % 2 ? one_of(Floats{0.2f, 0.9f}) : 1;
    query.top_p_of_whole_mass = below(2);
    query.log_min_p = std::log(one_of(Floats{0, 0, 0.05f, 0.5f, 1}));
  } else if (query.mode == Mode::kBest || query.mode == Mode::kPerturbed) {
    query.count = std::min(vocabulary, one_of(std::vector{1, 2, 10, 700}));
    query.edits_after_softmax = query.want_log_probs && below(2);
  }
  return query;
}

// Random queries get the CPU's answers. Tied logits are few distinct values.
void test_queries(Backend& gpu, int vocabulary, int rows, bool tied) {
  Floats logits = random_floats(vocabulary, 2);
  for (float& logit : logits) logit = tied ? std::round(logit) : logit;
  std::vector<Query> asked;
  for (int i = 0; i < rows; ++i) asked.push_back(random_query(vocabulary, i));
  struct Answers {
    std::vector<Query> queries;
    Floats copies;
  };
  const auto on = [&](Backend& backend) {
    Bench bench{backend};
    Answers answers{asked, Floats(size_t(rows) * vocabulary)};
    for (int i = 0; i < rows; ++i) answers.queries[i].destination = &answers.copies[i * vocabulary];
    const Linear head{bench.put_matrix(Floats(vocabulary), 1, vocabulary), bench.put(logits)};
    backend.select(
        {bench.put_rows(Floats(rows), 1), bench.put_rows(answers.copies, vocabulary), head},
        nullptr, answers.queries.data());
    return answers;
  };
  const Answers actual = on(gpu), expected = on(cpu_backend());
  const auto same = [](float a, float b) { return a == b || close(a, b, 2e-5); };
  CHECK(std::equal(actual.copies.begin(), actual.copies.end(), expected.copies.begin(), same),
        "copies");
  for (int i = 0; i < rows; ++i) {
    const std::vector<Candidate>&ours = actual.queries[i].candidates,
          &theirs = expected.queries[i].candidates;
    CHECK(!actual.queries[i].not_finite && ours.size() == theirs.size(), "query ", i);
    for (size_t n = 0; n < ours.size(); ++n) {
      const Candidate &a = ours[n], &b = theirs[n];
      // Rounding may swap two near neighbours in a ranking, but never two that are equal.
      const bool rounded = asked[i].edits_after_softmax || asked[i].mode == Query::Mode::kPerturbed;
      const bool swapped = rounded && !tied && same(a.logit + a.noise, b.logit + b.noise);
      CHECK(a.token == b.token || swapped, "query ", i, " of ", vocabulary, ", place ", n);
      CHECK(a.token != b.token ||
                (same(a.logit, b.logit) && same(a.log_prob, b.log_prob) && same(a.noise, b.noise)),
            "query ", i, " of ", vocabulary, ", place ", n);
    }
  }
}

void check_tokens(Backend& gpu, const Floats& logits, Query query, const char* subject) {
  Query expected = query;
  Bench{gpu}.select(logits, query);
  Bench{cpu_backend()}.select(logits, expected);
  CHECK(std::equal(query.candidates.begin(), query.candidates.end(), expected.candidates.begin(),
                   expected.candidates.end(), [](auto& a, auto& b) { return a.token == b.token; }),
        subject);
}

// Cases that random queries seldom hit, and in which the order of threads could matter.
void test_delicate_queries(Backend& gpu) {
  Floats tied(300, 2);
  tied.back() = 3;
  for (int round = 0; round < 12; ++round) {
    const Floats logits = random_floats(2000);
    Query many, penalising, drawing;
    many.count = 100 + 9 * round;
    check_tokens(gpu, logits, many, "as many as the threads' own best values can bound");

    penalising.penalty = 100;
    for (int token = 0; token < 2000; ++token) {
      if (token % 50) penalising.penalised.push_back(token);
    }
    check_tokens(gpu, logits, penalising, "the best of the few that are not penalised");
    penalising.edits_after_softmax = penalising.want_log_probs = true;
    check_tokens(gpu, logits, penalising, "the same after the softmax");

    drawing.mode = Query::Mode::kSample;
    drawing.top_k = 2;
    drawing.random_key = round;
    check_tokens(gpu, tied, drawing, "a draw among those that tie with the k-th");
  }
}

void test_choices(Backend& gpu) {
  test_delicate_queries(gpu);
  test_queries(gpu, 2500, 64, false);
  test_queries(gpu, 2500, 32, true);
  test_queries(gpu, 3, 32, false);
  test_queries(gpu, 9000, 16, false);  // a nucleus that outgrows shared memory
  for (const int vocabulary : {5, 16, 50257}) test_selection(gpu, vocabulary);
}

}  // namespace
}  // namespace fg::test

int main(int count, char** arguments) try {
  using namespace fg::test;
  const std::map<std::string, void (*)(fg::Backend&)> parts = {
      {"thin", test_thin_products}, {"wide", test_wide_products},  {"strips", test_strips},
      {"rowwise", test_rowwise},    {"attention", test_attention}, {"choices", test_choices}};
  std::vector<std::string> chosen(arguments + 1, arguments + count);
  for (const auto& [name, part] : parts) {
    if (count == 1) chosen.push_back(name);
  }
  const auto gpu = fg_cuda_plugin.open(0, nullptr);
  for (const std::string& name : chosen) {
    generator.seed(7);
    parts.at(name)(*gpu);
    std::printf("%s: passed\n", name.c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
