#include "engine/locks.h"

#include <pthread.h>

#include <atomic>
#include <cstddef>

namespace fg {
namespace {

constexpr unsigned kResultsMutexes = 16;

struct Locks {
  GlobalState state;
  std::mutex results[kResultsMutexes];
  std::atomic<unsigned> jobs = 0;
};

// Never destroyed: other threads may still be generating when main() returns.
alignas(Locks) std::byte storage[sizeof(Locks)];
Locks& locks = *new (storage) Locks;

// A fork waits until no engine is in the middle of a step, and no reader in the middle of a read.
void before_fork() {
  GlobalState& state = locks.state;
  std::unique_lock lock(state.mutex);
  ++state.forks_waiting;
  state.changed.wait(lock, [&] { return state.steps_running == 0; });
  lock.release();
  for (std::mutex& mutex : locks.results) mutex.lock();
}

void after_fork_in_parent() {
  for (std::mutex& mutex : locks.results) mutex.unlock();
  --locks.state.forks_waiting;
  locks.state.mutex.unlock();
  locks.state.changed.notify_all();
}

void after_fork_in_child() {
  const int forks = locks.state.forks + 1;
  new (storage) Locks;
  locks.state.forks = forks;
  locks.state.forking_thread = std::this_thread::get_id();
}

[[maybe_unused]] const int fork_guard =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

GlobalState& global_state() { return locks.state; }

std::mutex& next_results_mutex() { return locks.results[locks.jobs++ % kResultsMutexes]; }

}  // namespace fg
