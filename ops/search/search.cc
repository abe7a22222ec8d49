#include "search/search.h"

#include "common/error.h"

namespace fg {

std::unique_ptr<Search> Search::start(Constraints constraints) {
  const Task task = constraints.options.task;
  const auto make = task == Task::kBeam           ? make_beam_search
                    : task == Task::kAlternatives ? make_alternatives
                                                  : make_sampler;
  std::unique_ptr<Search> search = make(std::move(constraints));
  search->take_forced_tokens();
  return search;
}

void Search::advance(const Query* answers) {
  ++length_;
  extend(answers, false);
  take_forced_tokens();  // by now only the last token can be forced, and it ends every row
}

// A forced token has log-probability 0 whatever the logits are, so the model is not asked.
void Search::take_forced_tokens() {
  if (options().top_log_probs) return;  // that option needs the logits of forced tokens too
  for (int32_t token; !done() && (token = constraints_.forced(length_)) >= 0;) {
    Query answer;
    answer.candidates = {{token, 0, 0, 0}};
    const std::vector<Query> answers(rows_.size(), answer);
    ++length_;
    extend(answers.data(), true);
  }
}

void Search::refuse_dead_end() const {
  refuse("every token is banned at new token ", constraints_.new_in_context + length_, "; relax ",
         "suppress_tokens"_option, ", ", "bad_words_ids"_option, ", ", "invalid_slices"_option,
         ", ", "no_repeat_ngram_size"_option, " or ", "min_new_tokens"_option);
}

}  // namespace fg
