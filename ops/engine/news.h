// Which of a job's inputs have changed since its reader last asked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fg {

class News {
 public:
  // It takes all of its memory here, because a step must be able to report that none is left.
  explicit News(int64_t inputs = 0) : has_grown_(inputs) {
    ended_.reserve(inputs);
    grown_.reserve(inputs);
  }

  void add_grown(int32_t input) {
    if (!has_grown_[input]) grown_.push_back(input);
    has_grown_[input] = true;
  }

  // An input grows no more after either of these.
  void add_ended(int32_t input) {
    ended_.push_back(input);
    has_grown_[input] = false;
  }
  void add_cancelled(int32_t input) { has_grown_[input] = false; }

  // Moves the inputs that have ended, and with `tokens` those that have grown, to `inputs`.
  void take(bool tokens, std::vector<int32_t>& inputs) {
    inputs.reserve(ended_.size() + grown_.size());
    inputs.assign(ended_.begin(), ended_.end());
    ended_.clear();
    if (tokens) {
      for (const int32_t input : grown_) {
        if (has_grown_[input]) inputs.push_back(input);
        has_grown_[input] = false;
      }
      grown_.clear();
    }
    std::sort(inputs.begin(), inputs.end());
  }

 private:
  std::vector<int32_t> ended_;
  std::vector<int32_t> grown_;  // an entry counts only while its flag in has_grown_ is set
  std::vector<bool> has_grown_;
};

}  // namespace fg
