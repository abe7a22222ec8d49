#include "search/constraints.h"

#include <algorithm>

namespace fg {

int32_t Constraints::forced(int generated) const {
  if (generated < int(prefix.size())) return prefix[generated];
  if (generated == max_new_tokens - 1 && options.forced_last >= 0) return options.forced_last;
  return generated == 0 ? options.forced_first : -1;
}

void Constraints::edit(const Tokens& generated, Query& query) const {
  query.banned = options.suppressed;
  const auto ban = [&](int32_t token) { query.banned.push_back({token, token + 1}); };
  if (int(generated.size()) < min_new_tokens) {
    for (const int32_t token : options.end_tokens) ban(token);
  }

  const size_t n = options.no_repeat_ngram_size;
  if (n == 0 && options.bad_sequences.empty() && options.repetition_penalty == 1) return;
  const BeamRule::History view = options.rule->history;
  Tokens history = view == BeamRule::History::kNewTokens ? Tokens() : context;
  history.insert(history.end(), generated.begin(), generated.end());
  const auto ends_with = [&](const int32_t* tokens, size_t count) {
    return count <= history.size() && std::equal(tokens, tokens + count, history.end() - count);
  };
  const size_t first_last = view == BeamRule::History::kNewNgramsOnly ? context.size() : 0;
  for (size_t last = std::max(first_last, n - 1); n > 0 && last < history.size(); ++last) {
    if (ends_with(&history[last - (n - 1)], n - 1)) ban(history[last]);
  }
  for (const Tokens& sequence : options.bad_sequences) {
    if (ends_with(sequence.data(), sequence.size() - 1)) ban(sequence.back());
  }
  if (options.repetition_penalty != 1) {
    std::sort(history.begin(), history.end());
    history.erase(std::unique(history.begin(), history.end()), history.end());
    query.penalised = std::move(history);
    query.penalty = options.repetition_penalty;
  }
}

}  // namespace fg
