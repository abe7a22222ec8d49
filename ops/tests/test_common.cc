// Checks the code that depends on the system: cgroup limits, and numbers in JSON.

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <string>

#include "common/json.h"
#include "common/machine.h"
#include "tests/check.h"

namespace fg::test {
namespace {

namespace fs = std::filesystem;

struct Limits {
  int cpus;
  int64_t free_bytes;
};

// The limits under a made-up root with this /proc/self/cgroup and these files in /sys/fs/cgroup.
Limits limits_with(const char* groups, const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / text("fast_generation-limits-", getpid());
  const auto write = [](const fs::path& path, const std::string& content) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << content << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, content] : files) write(root / "sys/fs/cgroup" / name, content);
  const Limits limits{cgroup_cpus(root), cgroup_free_bytes(root)};
  fs::remove_all(root);
  return limits;
}

void test_the_lower_of_memory_high_and_max_is_the_limit() {
  const auto free_bytes = [](const char* high, const char* max) {
    return limits_with("0::/a", {{"a/memory.high", high}, {"a/memory.max", max}}).free_bytes;
  };
  CHECK(free_bytes("5000", "max") == 5000, "only memory.high");
  CHECK(free_bytes("5000", "6000") == 5000, "memory.high is lower");
  CHECK(free_bytes("5000", "4000") == 4000, "memory.max is lower");
  CHECK(free_bytes("max", "max") == INT64_MAX, "neither");
  CHECK(limits_with("0::/a/b", {{"a/memory.high", "70"}}).free_bytes == 70, "an ancestor's");
}

void test_shared_memory_is_not_free() {
  const Limits second = limits_with(
      "0::/", {{"memory.max", "5000"}, {"memory.stat", "anon 1000\nfile 3500\nshmem 3000"}});
  CHECK(second.free_bytes == 1000, "version 2 has ", second.free_bytes);
  const Limits first = limits_with(
      "4:memory:/", {{"memory/memory.limit_in_bytes", "5000"},
                     {"memory/memory.stat", "shmem 1\ntotal_rss 1000\ntotal_shmem 3000"}});
  CHECK(first.free_bytes == 1000, "version 1 has ", first.free_bytes);
}

void test_a_controller_is_found_under_any_name() {
  const auto cpus = [](const char* groups, const std::string& folder) {
    return limits_with(groups, {{folder + "/cpu.cfs_quota_us", "200000"},
                                {folder + "/cpu.cfs_period_us", "100000"},
                                {"cpuset/cpuset.cpus", "0-7"}})
        .cpus;
  };
  for (const char* groups : {"3:cpuacct,cpu:/a", "3:cpu,cpuacct:/a"}) {
    for (const char* folder : {"cpu,cpuacct/a", "cpuacct,cpu/a", "cpu/a"}) {
      CHECK(cpus(groups, folder) == 2, groups, " in ", folder);
    }
  }
  CHECK(cpus("4:cpuset:/a\n3:cpu:/b", "cpu/a") == kMaxThreads, "cpuset is another controller");
  const Limits shared =
      limits_with("2:memory,hugetlb:/", {{"hugetlb,memory/memory.limit_in_bytes", "900"}});
  CHECK(shared.free_bytes == 900, "memory shares its folder");
}

bool is_refused(const char* source) {
  try {
    Json::parse(source);
  } catch (const Error&) {
    return true;
  }
  return false;
}

// Compilers before GCC 11 use other code for these, which must give the same answers.
void test_json_numbers() {
  const auto number = [](const std::string& source) { return Json::parse(source).number; };
  CHECK(number("-12") == -12 && number("0.1") == 0.1 && number("25e-2") == 0.25, "plain numbers");
  CHECK(number("-Infinity") == -std::numeric_limits<double>::infinity(), "infinity");
  CHECK(number("5e-324") == std::numeric_limits<double>::denorm_min(), "the smallest number");
  for (const char* source : {"NaN", "1e999", "1e-999"}) CHECK(std::isnan(number(source)), source);
  for (const char* source : {"", "-", "+1", "0x10", "1e", "1.5a"}) {
    CHECK(is_refused(source), source);
  }
}

}  // namespace
}  // namespace fg::test

int main() {
  using namespace fg::test;
  test_the_lower_of_memory_high_and_max_is_the_limit();
  test_shared_memory_is_not_free();
  test_a_controller_is_found_under_any_name();
  test_json_numbers();
}
