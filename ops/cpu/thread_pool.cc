#include "cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

namespace fg::cpu {
namespace {

// Longer than the search between two steps, shorter than anyone notices as idle load.
constexpr std::chrono::milliseconds kSpinTime(2);
// A few microseconds. After that a waiter offers its CPU to any thread that needs one.
constexpr int kPausesPerYield = 128;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// One thread's waiting, and what it fetches meanwhile.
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
  static constexpr uintptr_t kMostBytes = 256 << 10;  // leaves room in the second-level cache
  static constexpr int kLinesPerPause = 8;            // about what memory delivers in that time

  uintptr_t next_ = 0, end_ = 0;
};

class Pool {
 public:
  bool try_run(int threads, int64_t tasks, TaskFunction function, const void* context,
               const Upcoming& upcoming) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    grow(threads - 1);
    function_ = function;
    context_ = context;
    threads_ = threads;
    upcoming_ = upcoming;
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(tasks * i / threads, std::memory_order_relaxed);
      shares_[i].end = tasks * (i + 1) / threads;
    }
    state_.fetch_add(kRound + kOpen);
    if (sleepers_.load() > 0) {
      {
        std::lock_guard lock(mutex_);
      }
      wake_.notify_all();
    }
    Waiter waiter;
    work(0, waiter);
    // Only workers that came in are waited for, so one that lost its CPU delays nobody.
    state_.fetch_sub(kOpen);
    while (!waiter.spin_briefly([&] { return (state_.load() & kInside) == 0; })) {
    }
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // state_: the round's number, whether workers may still come in, and how many are inside.
  static constexpr uint64_t kInside = 0xFFFF, kOpen = 1 << 16, kRound = 1 << 17;

  struct alignas(128) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void grow(int workers) {
    if (workers_ >= workers) return;
    // Workers inherit this mask, which leaves signals to the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      // The threads that exist take over the missing ones' shares.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void work(int thread, Waiter& waiter) {
    waiter.expect(upcoming_, thread, threads_);
    for (int i = 0; i < threads_; ++i) {
      Share& share = shares_[(thread + i) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) function_(context_, task, thread);
      }
    }
  }

  void serve(int thread) {
    using Clock = std::chrono::steady_clock;
    Waiter waiter;
    uint64_t seen = 0;
    const auto new_round = [&] { return state_.load() / kRound != seen; };
    for (;;) {
      const auto bedtime = Clock::now() + kSpinTime;
      while (!waiter.spin_briefly(new_round)) {
        if (Clock::now() < bedtime) continue;
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, new_round);
        --sleepers_;
      }
      uint64_t state = state_.load();
      while ((state & kOpen) && !state_.compare_exchange_weak(state, state + 1)) {
      }
      seen = state / kRound;
      if (!(state & kOpen)) continue;
      if (thread < threads_) work(thread, waiter);
      --state_;
    }
  }

  alignas(128) std::atomic<uint64_t> state_{0};
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  int threads_ = 0;
  Upcoming upcoming_;
  Share shares_[kMaxThreads];

  std::atomic<bool> taken_{false};
  int workers_ = 0;
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed, since its workers outlive main(). A forked child has none, so it starts anew.
alignas(Pool) std::byte pool_storage[sizeof(Pool)];
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });
  return new (pool_storage) Pool;
}();

// The quota of one cgroup folder in CPUs, under version 2 or 1; 0 if it has none.
double cgroup_quota(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

int usable_cpus() {
  cpu_set_t mask;
  int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0
                 ? CPU_COUNT(&mask)
                 : int(std::thread::hardware_concurrency());
  // Lines are "id:controllers:path", and any ancestor of the path may hold a quota.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1, second = line.find(':', first);
    const std::string root = "/sys/fs/cgroup/" + line.substr(first, second - first);
    const std::string path = line.substr(second + 1) + "/";
    for (size_t end = 0; (end = path.find('/', end)) != std::string::npos; ++end) {
      const double quota = cgroup_quota(root + path.substr(0, end));
      if (quota > 0) cpus = std::min(cpus, int(std::lround(quota)));
    }
  }
  return std::clamp(cpus, 1, kMaxThreads);
}

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context,
               const Upcoming& upcoming) {
  threads = int(std::min<int64_t>(threads, tasks));
  if (threads > 1 && pool->try_run(threads, tasks, function, context, upcoming)) return;
  for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
}

}  // namespace fg::cpu
