// Prompt lookup: proposes the tokens that followed an earlier occurrence of the text's last n-gram.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fg {

struct NgramMatch {
  int matched = 0;
  std::vector<int32_t> following;
};

// Finds the longest match of the end of `text` in `haystack`, the latest among equals. It replaces
// `best` if it is longer, with up to `most` following tokens.
inline void find_ngram_match(const std::vector<int32_t>& text, const std::vector<int32_t>& haystack,
                             int most, NgramMatch& best) {
  constexpr int kShortest = 2, kLongest = 32;
  const int size = int(text.size());
  for (int next = int(haystack.size()) - 1; next > 0 && best.matched < kLongest; --next) {
    const int limit = std::min({next, size, kLongest});
    int matched = 0;
    while (matched < limit && haystack[next - 1 - matched] == text[size - 1 - matched]) ++matched;
    if (matched < kShortest || matched <= best.matched) continue;
    const auto from = haystack.begin() + next;
    best = {matched, {from, from + std::min<int64_t>(most, haystack.end() - from)}};
    // If the match runs into the end of the text itself, the text is looping, so the loop is
    // continued.
    for (int i = 0; &haystack == &text && int(best.following.size()) < most; ++i) {
      best.following.push_back(best.following[i]);
    }
  }
}

}  // namespace fg
