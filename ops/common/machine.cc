#include "common/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>
#include <vector>

#include "common/pace.h"

namespace fg {
namespace {

// Lines are "id:controllers:path", and version 2 names no controllers.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1, second = line.find(':', first);
    const std::string names = line.substr(first, second - first);
    if (!names.empty() && names.find(controller) == std::string::npos) continue;
    const std::string path = line.substr(second + 1) + "/";
    for (size_t end = 0; (end = path.find('/', end)) != std::string::npos; ++end) {
      folders.push_back(root + "/sys/fs/cgroup/" + names + path.substr(0, end));
    }
  }
  return folders;
}

// The number after the word `name` in a file.
int64_t field(const std::string& path, const char* name, int64_t missing = 0) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t value; word == name && file >> value) return value;
  }
  return missing;
}

}  // namespace

int cgroup_cpus(const std::string& root) {
  double cpus = kMaxThreads;
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    double quota = 0, period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cpus = std::min(cpus, quota / period);
  }
  return std::max(int(std::lround(cpus)), 1);
}

int64_t cgroup_free_bytes(const std::string& root) {
  int64_t bytes = INT64_MAX;
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    // Cached files count as free, since the system drops them before it kills anything.
    if (int64_t limit; std::ifstream(folder + "/memory.max") >> limit) {
      bytes = std::min(bytes, limit - field(folder + "/memory.stat", "anon"));
    } else if (std::ifstream(folder + "/memory.limit_in_bytes") >> limit) {
      bytes = std::min(bytes, limit - field(folder + "/memory.stat", "total_rss"));
    }
  }
  return bytes;
}

int usable_cpus() {
  static Pace pace;
  static std::atomic<int> quota{0};
  if (pace.due() || quota == 0) quota = cgroup_cpus();
  cpu_set_t mask;
  const int cpus = sched_getaffinity(0, sizeof mask, &mask) == 0
                       ? CPU_COUNT(&mask)
                       : int(std::thread::hardware_concurrency());
  return std::clamp(cpus, 1, quota.load());
}

int64_t free_host_bytes() {
  int64_t bytes = 1024 * field("/proc/meminfo", "MemAvailable:", INT64_MAX / 1024);
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit; getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX) {
      bytes = std::min(bytes, int64_t(limit.rlim_cur) - 1024 * field("/proc/self/status", used));
    }
  }
  return std::max<int64_t>(std::min(bytes, cgroup_free_bytes()), 0);
}

}  // namespace fg
