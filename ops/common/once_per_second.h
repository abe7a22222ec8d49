// For what is too slow to do at every step or call, and too changeable to do only once.
#pragma once

#include <atomic>
#include <chrono>

namespace fg {

class OncePerSecond {
 public:
  // True at first, and then once a second.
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
