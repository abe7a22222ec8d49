#include "api/output.h"

#include <algorithm>

namespace fg {

static_assert(kMaxTopLogProbs == FG_MAX_TOP_LOG_PROBS);

void OutputBuffer::append(const Hypothesis& hypothesis, size_t skip) {
  const auto append_tail = [&](auto& to, const auto& from) {
    to.insert(to.end(), from.begin() + std::min(skip, from.size()), from.end());
  };
  append_tail(ids_, hypothesis.tokens);
  append_tail(log_probs_, hypothesis.log_probs);
  for (size_t i = skip; i < hypothesis.top_log_probs.size(); ++i) {
    const TopLogProbs& from = hypothesis.top_log_probs[i];
    fg_top_log_probs& to = top_log_probs_.emplace_back();
    to.chosen = from.chosen;
    for (const Candidate& candidate : from.best) {
      to.ids[to.count] = candidate.token;
      to.log_probs[to.count++] = candidate.log_prob;
    }
  }
  hypotheses_.push_back({int64_t(ids_.size()), int64_t(log_probs_.size()),
                         int64_t(top_log_probs_.size()), hypothesis.score,
                         int32_t(hypothesis.finish)});
}

fg_output OutputBuffer::read(const Request& request, size_t skip) {
  hypotheses_.clear();
  ids_.clear();
  log_probs_.clear();
  top_log_probs_.clear();
  const Options& options = request.job->options;
  const auto lock = request.job->lock_results();
  request.throw_if_failed();
  const Results& results = request.results;
  for (const Hypothesis& hypothesis : results.hypotheses) append(hypothesis, skip);
  for (const Hypothesis& beam : results.alive) append(beam, skip);
  return {request.done,
          options.return_scores || options.task == Task::kBeam,
          int32_t(results.hypotheses.size()),
          int32_t(results.alive.size()),
          int64_t(request.values.size()),
          request.cached_tokens,
          hypotheses_.data(),
          ids_.data(),
          log_probs_.data(),
          top_log_probs_.data()};
}

}  // namespace fg
