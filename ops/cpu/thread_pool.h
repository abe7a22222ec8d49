// The process's one pool of workers. They spin between the kernels of a step, and sleep when idle.
#pragma once

#include <cstdint>

#include "common/machine.h"

namespace fg::cpu {

using TaskFunction = void (*)(const void* context, int64_t task, int thread);

// Memory that a later round will read, task by task. Threads that are waiting fetch the start of
// their shares of it, so that memory keeps working through barriers and serial stretches.
struct Upcoming {
  const void* data = nullptr;
  int64_t tasks = 0, task_bytes = 0;
};

void run_tasks(int threads, int64_t tasks, TaskFunction function, const void* context,
               const Upcoming& upcoming);

// Calls body(task, thread) once for each task, with thread < threads; body must not throw.
// A thread starts on its own contiguous share of the tasks, so it can prefetch for the next one.
// Callers that run at the same time get separate workers.
template <class Body>
void parallel_for(int threads, int64_t tasks, const Body& body, const Upcoming& upcoming = {}) {
  const TaskFunction call = [](const void* context, int64_t task, int thread) {
    (*static_cast<const Body*>(context))(task, thread);
  };
  run_tasks(threads, tasks, call, &body, upcoming);
}

}  // namespace fg::cpu
