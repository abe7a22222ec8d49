// Limits work that is too slow to do at every step, but must be repeated as conditions change.
#pragma once

#include <atomic>
#include <chrono>

namespace fg {

class OncePerSecond {
 public:
  // Returns true on the first call, and after that at most once a second.
  bool due() {
    const Clock::time_point now = Clock::now();
    if (now < next_.load(std::memory_order_relaxed)) return false;
    next_.store(now + std::chrono::seconds(1), std::memory_order_relaxed);
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  std::atomic<Clock::time_point> next_{Clock::time_point::min()};
};

}  // namespace fg
