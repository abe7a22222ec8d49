// What the pool's threads do between tasks.
#pragma once

#include <sched.h>
#include <time.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "common/random.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {

using Clock = std::chrono::steady_clock;

// Spins while a thread waits, and meanwhile prefetches the weights that it will read next.
class Waiter {
 public:
  void expect(const Upcoming& upcoming, int thread, int threads) {
    if (!upcoming.data) return;
    const auto start = [&](int i) {
      return reinterpret_cast<uintptr_t>(upcoming.data) +
             upcoming.tasks * i / threads * upcoming.task_bytes;
    };
    next_ = start(thread);
    end_ = std::min(start(thread + 1), next_ + kMostBytes);
  }

  template <class Condition>
  bool spin_briefly(const Condition& met) {
    for (int pauses = 0; pauses < kPausesPerYield; pauses += next_ >= end_) {
      if (met()) return true;
      for (int i = 0; i < kLinesPerPause && next_ < end_; ++i, next_ += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
      }
      pause();
    }
    sched_yield();
    return false;
  }

 private:
  // These pauses take a few microseconds. Then the waiter yields its CPU to any thread that needs
  // it.
  static constexpr int kPausesPerYield = 128;
  static constexpr uintptr_t kMostBytes = 256 << 10;  // leaves room in the second-level cache
  static constexpr int kLinesPerPause = 8;            // about what memory delivers in that time

  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  uintptr_t next_ = 0, end_ = 0;
};

// Detects that a worker shares its CPU with another engine or process, or is throttled by a cgroup.
// Each time that such a worker loses the CPU within a task, its whole team waits. So it sleeps for
// a while, and the other workers take its tasks.
class CpuContention {
 public:
  explicit CpuContention(int thread)
      : random_(uint64_t(thread) ^ reinterpret_cast<uintptr_t>(this)) {}

  // Sleeps if the CPU has been shared for a while. Returns the current time.
  Clock::time_point back_off_if_shared() {
    const Clock::time_point now = Clock::now();
    if (now - since_ < kInterval) return now;
    const Clock::duration used = cpu_time();
    // One slow interval proves nothing, because the whole process may have been stopped.
    const bool shared = used - used_ < kFairShare * (now - since_);
    strikes_ = shared ? strikes_ + 1 : std::max(strikes_ - 1, 0);
    since_ = now;
    used_ = used;
    if (strikes_ == 0) back_off_ = kShortestBackOff;
    // A coin toss decides, because otherwise two workers on one CPU would both back off.
    if (!shared || strikes_ < kStrikes || (random_ = scramble(random_)) % 2) return now;
    exclude([&] { std::this_thread::sleep_for(back_off_); });
    back_off_ = std::min(2 * back_off_, kLongestBackOff);
    strikes_ = kStrikes - 1;
    return Clock::now();
  }

  // Calls `sleep`, and does not count that time as lost to other threads.
  template <class Sleep>
  void exclude(const Sleep& sleep) {
    const Clock::time_point start = Clock::now();
    sleep();
    since_ += Clock::now() - start;
  }

 private:
  // An interval spans several of the system scheduler's time slices.
  static constexpr std::chrono::milliseconds kInterval{10}, kShortestBackOff{20},
      kLongestBackOff{320};
  static constexpr double kFairShare = 0.6;
  static constexpr int kStrikes = 3;

  static Clock::duration cpu_time() {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  Clock::time_point since_ = Clock::now();
  Clock::duration used_ = cpu_time();
  int strikes_ = 0;
  std::chrono::milliseconds back_off_ = kShortestBackOff;
  uint64_t random_;
};

}  // namespace fg::cpu
