#include "engine/engine.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>

#include "common/error.h"

namespace fg {
namespace {

struct Shared {
  std::mutex mutex;
  std::condition_variable changed;
  int steps_running = 0;
  int forks_waiting = 0;
};

// Never destroyed: other threads may still be generating when main() returns.
alignas(Shared) std::byte shared_storage[sizeof(Shared)];
Shared& shared = *new (shared_storage) Shared;

// A fork happens between steps, so that the child gets every engine in a whole state.
void before_fork() {
  std::unique_lock lock(shared.mutex);
  ++shared.forks_waiting;
  shared.changed.wait(lock, [] { return shared.steps_running == 0; });
  lock.release();
}

void after_fork_in_parent() {
  --shared.forks_waiting;
  shared.mutex.unlock();
  shared.changed.notify_all();
}

[[maybe_unused]] const int fork_guard =
    pthread_atfork(before_fork, after_fork_in_parent, [] { new (shared_storage) Shared; });

}  // namespace

std::unique_lock<std::mutex> lock_engines() { return std::unique_lock(shared.mutex); }

Engine::Engine(const Json& spec, const std::vector<fg_weight>& weights,
               std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)),
      model_(Model::load(spec, weights, *backend_)),
      stepper_(model_, *backend_) {}

Job Engine::submit(Options options, const fg_input* inputs, int64_t count, const char* noun) {
  check_task(model_, options);
  Job job{std::make_shared<JobState>(JobState{std::move(options), count}), {}};
  for (int64_t i = 0; i < count; ++i) {
    Request& request = *job.requests.emplace_back(std::make_shared<Request>());
    request.job = job.state;
    const std::string name = noun + (" " + std::to_string(i));
    request.input = Input::read(inputs[i], name, model_, job.state->options);
  }
  const auto lock = lock_engines();
  waiting_.insert(waiting_.end(), job.requests.begin(), job.requests.end());
  return job;
}

void Engine::step(std::unique_lock<std::mutex>& lock) {
  stepper_.admit(waiting_);
  stepping_ = true;
  ++shared.steps_running;
  lock.unlock();
  stepper_.step();
  lock.lock();
  --shared.steps_running;
  stepping_ = false;
  ++steps_;
  // Sleepers are woken only with a reason, since each takes a CPU from the next step.
  if (stepper_.publish() || step_watchers_ > 0 || shared.forks_waiting > 0) {
    shared.changed.notify_all();
  }
}

fg_progress Engine::wait(const Job& job, std::chrono::milliseconds patience, bool each_step) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + patience;
  JobState& state = *job.state;
  auto lock = lock_engines();
  while (state.unfinished > 0 && !(each_step && state.steps > state.steps_seen)) {
    if (stepping_ || shared.forks_waiting > 0) {
      step_watchers_ += each_step;
      shared.changed.wait_until(lock, deadline);
      step_watchers_ -= each_step;
    } else {
      step(lock);
    }
    if (Clock::now() >= deadline) break;
  }
  if (!stepping_) shared.changed.notify_all();  // another waiter takes over the loop
  state.steps_seen = state.steps;
  return {state.unfinished, state.steps};
}

void Engine::step_once() {
  auto lock = lock_engines();
  for (const int64_t before = steps_; steps_ == before;) {
    if (!stepping_ && waiting_.empty() && stepper_.idle()) break;
    if (stepping_ || shared.forks_waiting > 0) {
      ++step_watchers_;
      shared.changed.wait(lock);
      --step_watchers_;
    } else {
      step(lock);
    }
  }
  if (!stepping_) shared.changed.notify_all();
}

void Engine::cancel(const std::shared_ptr<Request>* requests, size_t count) {
  const auto lock = lock_engines();
  bool any = false;
  for (size_t i = 0; i < count; ++i) {
    Request& request = *requests[i];
    if (request.done) continue;
    request.done = any = true;
    --request.job->unfinished;
  }
  if (!any) return;
  const auto done = [](const std::shared_ptr<Request>& request) { return request->done; };
  if (count > 1)
    waiting_.erase(std::remove_if(waiting_.begin(), waiting_.end(), done), waiting_.end());
  if (!stepping_) stepper_.drop_done();
  shared.changed.notify_all();
}

}  // namespace fg
