#include "cpu/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cpu/waiting.h"

namespace fg::cpu {
namespace {

// How long an idle worker spins. This outlasts the search between two steps, but is too short to
// show as idle load.
constexpr std::chrono::milliseconds kSpinTime(2);
// The most callers that can use worker threads at once.
constexpr int kTeams = 8;

// Workers that serve one caller at a time.
class Team {
 public:
  bool try_run(int width, int64_t tasks, TaskFunction function, const void* context,
               const Upcoming& upcoming) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    const int threads = int(std::min<int64_t>(width, tasks));
    grow(threads - 1);
    function_ = function;
    context_ = context;
    threads_ = threads;
    upcoming_ = upcoming;
    width_.store(width, std::memory_order_relaxed);
    for (int i = 0; i < threads; ++i) {
      shares_[i].next.store(tasks * i / threads, std::memory_order_relaxed);
      shares_[i].end = tasks * (i + 1) / threads;
    }
    state_.fetch_add(kRound + kOpen);
    if (sleepers_.load() > 0) wake(threads);
    Waiter waiter;
    work(0, waiter);
    // The caller waits only for workers that joined this round, so one that lost its CPU before
    // joining delays nobody.
    state_.fetch_sub(kOpen);
    while (!waiter.spin_briefly([&] { return (state_.load() & kInside) == 0; })) {
    }
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // state_ holds the round's number, whether workers may still join it, and how many have joined.
  static constexpr uint64_t kInside = 0xFFFF, kOpen = 1 << 16, kRound = 1 << 17;

  struct alignas(128) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  struct Sleeper {
    std::atomic<bool> asleep{false};
    std::condition_variable wakeup;
  };

  void grow(int workers) {
    if (workers_ >= workers) return;
    // Workers inherit this mask, which leaves signals to the program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Team::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      // The threads that exist take over the missing ones' shares.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void wake(int threads) {
    for (Sleeper* sleeper = sleeper_slots_ + 1; sleeper != sleeper_slots_ + threads; ++sleeper) {
      if (!sleeper->asleep.load()) continue;
      {
        std::lock_guard lock(mutex_);
        sleeper->asleep = false;
      }
      sleeper->wakeup.notify_one();
    }
  }

  template <class Condition>
  void sleep(Sleeper& sleeper, const Condition& needed) {
    std::unique_lock lock(mutex_);
    sleeper.asleep = true;
    ++sleepers_;
    if (!needed()) sleeper.wakeup.wait(lock, [&] { return !sleeper.asleep; });
    --sleepers_;
    sleeper.asleep = false;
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
    Waiter waiter;
    CpuContention contention(thread);
    uint64_t seen = 0;
    // A caller that wants fewer threads than the team has lets the others sleep.
    const auto needed = [&] {
      return state_.load() / kRound != seen && thread < width_.load(std::memory_order_relaxed);
    };
    for (;;) {
      for (auto spin_end = contention.back_off_if_shared() + kSpinTime;
           !waiter.spin_briefly(needed);) {
        if (Clock::now() < spin_end) continue;
        contention.exclude([&] { sleep(sleeper_slots_[thread], needed); });
        spin_end = Clock::now() + kSpinTime;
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
  int threads_ = 0;            // in this round
  std::atomic<int> width_{0};  // in this caller's largest rounds
  Upcoming upcoming_;
  Share shares_[kMaxThreads];

  std::atomic<bool> taken_{false};
  int workers_ = 0;
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  Sleeper sleeper_slots_[kMaxThreads];
};

struct Pool {
  Team teams[kTeams];
};

// The pool is never destroyed, because its workers outlive main(). A forked child has no workers,
// so it gets a new pool.
alignas(Pool) std::byte pool_storage[sizeof(Pool)];
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });
  return new (pool_storage) Pool;
}();

}  // namespace

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context,
               const Upcoming& upcoming) {
  // A caller that finds a team busy moves to the next one, and stays with it.
  thread_local int own_team = 0;
  for (int tries = 0; threads > 1 && tasks > 1 && tries < kTeams; ++tries) {
    if (pool->teams[own_team].try_run(threads, tasks, function, context, upcoming)) return;
    own_team = (own_team + 1) % kTeams;
  }
  for (int64_t task = 0; task < tasks; ++task) function(context, task, 0);
}

}  // namespace fg::cpu
