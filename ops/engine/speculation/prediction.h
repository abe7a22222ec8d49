// Follows the caller's prediction of the output, and finds its place again after a mismatch.
//
// For each place in the prediction, it keeps the cost of the cheapest edits that turn the part
// before it into the output so far. Looking only for the longest match would not do: in a text that
// repeats itself, that match ends just where the prediction has its next fault.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <tuple>
#include <utility>
#include <vector>

namespace fg {

class Prediction {
 public:
  using Tokens = std::vector<int32_t>;

  explicit Prediction(const Tokens& predicted)
      : predicted_(predicted), costs_(predicted.size() + 1, kJump) {
    costs_[0] = 0;
  }

  // Up to `most` tokens that are likely to follow `generated`, which only grows between calls.
  Tokens following(const Tokens& generated, int most) {
    const int size = int(predicted_.size()), length = int(generated.size());
    if (size == 0) return {};
    // In a full batch nobody asks for a while, and only the last tokens are worth following.
    if (const int skipped = length - seen_ - kMostFollowed; skipped > 0) {
      seen_ += skipped, next_ += skipped;
      std::fill(costs_.begin(), costs_.end(), 0);
    }
    while (seen_ < length) follow(generated[seen_++]);
    if (strays_ > kMostStrays) return {};
    return {predicted_.begin() + next_, predicted_.begin() + std::min(next_ + most, size)};
  }

 private:
  // The costs of a token that is changed, inserted or missing, and of a jump to any place.
  static constexpr int kEdit = 2, kJump = 5;
  static constexpr int kMostStrays = 2, kMostFollowed = 32;

  void follow(int32_t token) {
    const int size = int(predicted_.size());
    int diagonal = std::exchange(costs_[0], costs_[0] + kEdit), least = costs_[0];
    for (int place = 1; place <= size; ++place) {
      const int aligned = diagonal + (predicted_[place - 1] == token ? 0 : kEdit);
      diagonal = costs_[place];
      costs_[place] =
          uint8_t(std::min(aligned, std::min<int>(diagonal, costs_[place - 1]) + kEdit));
      least = std::min<int>(least, costs_[place]);
    }

    // Of equally cheap places, the best is just after this token, and then the nearest. A stray
    // token may have replaced a predicted one or not, and the guess is that it did as the last did.
    const int expected = next_ + (least == 0 || !stray_was_extra_);
    std::tuple<bool, int, int> best{true, INT32_MAX, 0};
    for (int place = 0; place <= size; ++place) {
      costs_[place] = uint8_t(std::min(costs_[place] - least, kJump));
      if (costs_[place] > 0) continue;
      const bool matches = place > 0 && predicted_[place - 1] == token;
      best = std::min(best, {!matches, std::abs(place - expected), place});
    }
    const int place = std::get<2>(best);
    if (least == 0 && strays_ == 1) stray_was_extra_ = place == before_strays_ + 1;
    if (strays_ == 0) before_strays_ = next_;
    strays_ = least == 0 ? 0 : strays_ + 1;
    next_ = place;
  }

  const Tokens& predicted_;
  std::vector<uint8_t> costs_;  // of each place, above the least
  int seen_ = 0;                // how many generated tokens have been followed
  int next_ = 0;                // the predicted token that should come after them
  int strays_ = 0;              // how many of the last ones needed an edit
  int before_strays_ = 0;       // the place before the first of those
  bool stray_was_extra_ = false;
};

}  // namespace fg
