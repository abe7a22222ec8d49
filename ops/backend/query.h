// A search's request for tokens from one row of logits, and the candidates that come back.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace fg {

struct TokenRange {
  int32_t begin, end;
};

struct Candidate {
  int32_t token;
  float logit;     // after the edits
  float log_prob;  // after the edits; 0 unless the query wants it
  float noise;     // what kPerturbed added before it ranked
};

struct Query {
  enum class Mode {
    kBest,       // the `count` best, best first; ties go to the lower id
    kPerturbed,  // as kBest with Gumbel noise: a sample without replacement
    kSample,     // one draw
    kTarget,     // the token `target`
    kCopy,       // the whole row, to `destination`; log-probabilities with want_log_probs
  };

  // How many of the best tokens the answer depends on; 0 if it depends on all.
  int contenders() const {
    if (want_log_probs || edits_after_softmax) return 0;
    if (mode == Mode::kBest) return count;
    return mode == Mode::kSample && !(top_p < 1 && top_p_of_whole_mass) ? top_k : 0;
  }

  float penalise(float logit) const { return logit < 0 ? logit * penalty : logit / penalty; }
  float penalise(int32_t token, float logit) const {
    return std::binary_search(penalised.begin(), penalised.end(), token) ? penalise(logit) : logit;
  }

  Mode mode = Mode::kBest;
  int count = 1;
  int32_t target = 0;
  float* destination = nullptr;  // on the host

  // Edits to the logits. `masked` always applies before the softmax. With edits_after_softmax the
  // others apply after it, and the result is normalised again only with `renormalises`.
  std::vector<TokenRange> masked, banned;
  std::vector<int32_t> penalised;  // ascending and distinct
  float penalty = 1;
  bool edits_after_softmax = false, renormalises = false;

  bool want_log_probs = false;
  float log_prob_temperature = 1;

  float temperature = 1;
  int top_k = 0;    // 0: off
  float top_p = 1;  // 1: off
  bool top_p_of_whole_mass = false;
  float log_min_p = -INFINITY;  // applies last, to (logit - best logit) / temperature
  uint64_t random_key = 0;

  // The answer. Banned tokens never appear, so it may be shorter than asked.
  std::vector<Candidate> candidates;
  bool not_finite = false;  // the logits held NaN or +inf, and there is no answer
};

}  // namespace fg
