// Follows the caller's prediction of the output, and finds its place again after a mismatch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace fg {

class Prediction {
 public:
  using Tokens = std::vector<int32_t>;

  explicit Prediction(const Tokens& predicted) : predicted_(predicted) {}

  // Up to `most` tokens that are likely to follow `generated`, which only grows between calls.
  Tokens following(const Tokens& generated, int most) {
    const int size = int(predicted_.size()), length = int(generated.size());
    // In a full batch nobody asks for a while, and only the last tokens are worth following.
    if (const int skipped = length - seen_ - kLongestMatch; skipped > 0) {
      seen_ += skipped, next_ += skipped, strays_ += skipped;
    }
    while (seen_ < length) {
      const bool expected = next_ < size && generated[seen_] == predicted_[next_];
      // Until a better place is found, the guess is that a stray token replaced a predicted one.
      ++seen_, ++next_;
      if (expected && strays_ == 0) continue;
      ++strays_;
      find_place(generated);
    }
    if (strays_ > kMostStrays || next_ >= size) return {};
    return {predicted_.begin() + next_, predicted_.begin() + std::min(next_ + most, size)};
  }

 private:
  static constexpr int kMostStrays = 2, kLongestMatch = 32;

  // Moves to the longest match of the tokens seen, and among equals to the nearest. The
  // farther it is from the expected place, the longer it must be.
  void find_place(const Tokens& generated) {
    const int length = seen_, expected = next_;
    int best = 0, best_distance = 0;
    for (int next = 1; next <= int(predicted_.size()); ++next) {
      const int limit = std::min({next, length, kLongestMatch});
      int matched = 0;
      while (matched < limit && predicted_[next - 1 - matched] == generated[length - 1 - matched]) {
        ++matched;
      }
      const int distance = std::abs(next - expected);
      if (matched < (distance <= 2 ? 1 : distance <= 32 ? 2 : 3)) continue;
      if (matched < best || (matched == best && distance >= best_distance)) continue;
      best = matched, best_distance = distance;
      next_ = next, strays_ = 0;
    }
  }

  const Tokens& predicted_;
  int seen_ = 0;    // how many generated tokens have been followed
  int next_ = 0;    // the predicted token that should come after them
  int strays_ = 0;  // how many of the last ones matched nothing
};

}  // namespace fg
