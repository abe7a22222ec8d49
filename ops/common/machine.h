// What the system lets this process use.
#pragma once

#include <cstdint>
#include <string>

namespace fg {

constexpr int kMaxThreads = 256;

// The number of CPUs in the process's affinity mask, capped by its cgroups' quota.
int usable_cpus();

// The memory that the process can still allocate, given the system's free memory, its cgroups'
// limits and its resource limits.
int64_t free_host_bytes();

// The tightest limits of the process's cgroups, of version 1 or 2, and of their ancestors.
// Tests pass a `root` that stands in for "/".
int cgroup_cpus(const std::string& root = "");
int64_t cgroup_free_bytes(const std::string& root = "");

}  // namespace fg
