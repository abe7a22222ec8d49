// Submitted work, and the part of it that callers can see.
#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "engine/input.h"
#include "search/search.h"

namespace fg {

// Shared by a job's requests. The counts are guarded by the engines' lock.
struct JobState {
  Options options;
  int64_t unfinished = 0, steps = 0, steps_seen = 0;
  std::thread::id user = std::this_thread::get_id();  // who last submitted it or waited for it
  bool parked = false;  // out of the engine's queues, until somebody waits for it
};

struct Request {
  std::shared_ptr<JobState> job;
  Input input;

  // Guarded by the engines' lock; fixed once done.
  bool done = false;
  std::exception_ptr error;
  Results results;
  std::vector<float> values;
};

}  // namespace fg
