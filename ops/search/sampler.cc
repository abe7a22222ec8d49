// Greedy search, sampling and alternatives: sequences that grow independently of each other.

#include <algorithm>
#include <cmath>

#include "common/random.h"
#include "search/search.h"

namespace fg {
namespace {

class Sampler final : public Search {
 public:
  explicit Sampler(Constraints constraints)
      : Search(std::move(constraints)), branching_(options().task == Task::kAlternatives) {
    sequences_.resize(branching_ ? 1 : options().num_return_sequences);
    for (int i = 0; i < int(sequences_.size()); ++i) keep(i, 0);
  }

  void ask(int row, Query& query) const override {
    const Options& options = this->options();
    constraints_.edit(*rows_[row].tokens, query);
    query.want_log_probs = branching_ || (options.return_scores && !scores_logits());
    if (branching_) query.count = std::min(options.num_return_sequences, options.vocabulary);
    if (options.task != Task::kSample) return;
    if (options.score_rule == ScoreRule::kSum) query.log_prob_temperature = options.temperature;
    if (options.top_k == 1) return;
    query.mode = Query::Mode::kSample;
    query.temperature = options.temperature;
    query.top_k = options.top_k;
    query.top_p = options.top_p;
    query.top_p_of_whole_mass = options.top_p_of_whole_mass;
    query.random_key = derive_key(derive_key(constraints_.seed, live_[row]), length_);
  }

  void report(Results& results) const override {
    results.hypotheses.resize(sequences_.size());
    const auto catch_up = [](auto& copy, const auto& whole) {
      copy.insert(copy.end(), whole.begin() + copy.size(), whole.end());
    };
    for (size_t i = 0; i < sequences_.size(); ++i) {
      const Hypothesis& sequence = sequences_[i];
      Hypothesis& copy = results.hypotheses[i];
      catch_up(copy.tokens, sequence.tokens);
      catch_up(copy.log_probs, sequence.log_probs);
      copy.finish = sequence.finish;
      copy.score = sequence.score;
      if (options().score_rule == ScoreRule::kPaddleNlp && !sequence.tokens.empty()) {
        copy.score /= float(sequence.tokens.size());
      }
    }
  }

 private:
  bool scores_logits() const {
    return options().score_rule == ScoreRule::kPaddleNlp && options().task == Task::kGreedy;
  }

  void keep(int sequence, int parent) {
    live_.push_back(sequence);
    rows_.push_back({&sequences_[sequence].tokens, parent});
  }

  void append(int index, int parent, const Candidate& choice) {
    Hypothesis& sequence = sequences_[index];
    sequence.tokens.push_back(choice.token);
    if (options().return_scores) {
      sequence.log_probs.push_back(scores_logits() ? choice.logit : choice.log_prob);
      sequence.score += sequence.log_probs.back();
    }
    if (options().is_end(choice.token)) {
      sequence.finish = Finish::kStop;
    } else if (at_limit()) {
      sequence.finish = Finish::kLength;
    } else {
      keep(index, parent);
    }
  }

  // The best token always stays, so that there is a result.
  void branch(const std::vector<Candidate>& choices) {
    size_t count = 1;
    while (count < choices.size() &&
           std::exp(choices[count].log_prob) >= options().min_alternative_probability) {
      ++count;
    }
    sequences_.resize(count, Hypothesis(sequences_[0]));
    for (size_t i = 0; i < count; ++i) append(int(i), 0, choices[i]);
    branching_ = false;
  }

  void extend(const Query* answers, bool forced) override {
    std::vector<int> before;
    before.swap(live_);
    rows_.clear();
    for (int row = 0; row < int(before.size()); ++row) {
      const std::vector<Candidate>& choices = answers[row].candidates;
      if (choices.empty()) refuse_dead_end();
      if (branching_ && !forced) return branch(choices);
      append(before[row], row, choices[0]);
    }
  }

  std::vector<Hypothesis> sequences_;
  std::vector<int> live_;  // each row's sequence
  bool branching_;         // the next free choice gives one sequence per likely token
};

}  // namespace

std::unique_ptr<Search> make_sampler(Constraints constraints) {
  return std::make_unique<Sampler>(std::move(constraints));
}

}  // namespace fg
