// Compares any back end's best tokens with those of a full sort.
#pragma once

#include <numeric>

#include "tests/bench.h"

namespace fg::test {

inline void test_selection(Backend& backend, int vocabulary) {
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

}  // namespace fg::test
