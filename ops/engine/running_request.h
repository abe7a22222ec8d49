// A request that the scheduler has admitted. Only the thread that runs a step touches this state;
// readers see what the scheduler publishes in the Request.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "engine/memory_budget.h"
#include "engine/request.h"
#include "engine/sequence_group.h"

namespace fg {

struct RunningRequest {
  const Options& options() const { return request->job->options; }

  std::shared_ptr<Request> request;
  MemoryNeed need;
  int expected_hit = 0;  // the tokens of its prompt that the prefix cache had at its admission
  std::unique_ptr<SequenceGroup> sequences = nullptr;  // null for "encode", and until it starts
  std::vector<float> encoded = {};                     // the result of "encode"
  bool started = false;
  bool advanced = false;   // the last step gave it a token or a score
  bool preempted = false;  // it starts again later, and gets the same tokens
  std::exception_ptr error = nullptr;
};

// In the order of admission.
using RunningList = std::list<RunningRequest>;

}  // namespace fg
