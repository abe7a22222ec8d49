// Drives the C interface from many threads, mostly for the sanitizers to watch. The Python tests
// compare results with references; these compare them with the same jobs run alone.

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "cpu/thread_pool.h"
#include "include/fast_generation.h"
#include "tests/tiny_model.h"

namespace fg::test {
namespace {

constexpr int kVocabulary = 1031;

Shape shape_of(bool with_encoder, const char* precision) {
  Shape shape;
  shape.kind = with_encoder ? "encoder_decoder" : "decoder";
  shape.precision = precision;
  shape.vocabulary = kVocabulary;
  return shape;
}

std::string options(int variant) {
  static const char* const kTasks[] = {
      R"("task":"greedy","repetition_penalty":1.3)",
      R"("task":"greedy","draft":"int4")",
      R"("task":"sample","top_k":3,"draft":"auto","return_scores":true)",
      R"("task":"sample","top_p":0.8,"num_return_sequences":3)",
      R"("task":"sample","top_k":5,"no_repeat_ngram_size":2,"forced_eos_token_id":2)",
      R"("task":"beam","num_beams":5,"forced_bos_token_id":4)",
      R"("task":"beam","num_beams":3,"beam_rule":"v1")",
      R"("task":"beam","num_beams":4,"beam_rule":"paddlenlp","num_beam_groups":2,"diversity_rate":1)",
      R"("task":"alternatives","num_return_sequences":4)",
  };
  return text("{", kTasks[variant % std::size(kTasks)], R"(,"max_new_tokens":)", 20 + variant,
              R"(,"eos_token_id":[2],"decoder_start_token_id":0})");
}

// An input's results as text, which starts with 1 if it is done.
std::string describe(fg_job* job, int input) {
  fg_output output;
  OK(fg_read(job, input, 0, &output));
  std::string all = text(output.done);
  int64_t id = 0, log_prob = 0;
  for (int i = 0; i < output.hypothesis_count + output.alive_count; ++i) {
    const fg_hypothesis& hypothesis = output.hypotheses[i];
    all += text("; ", hypothesis.finish, " ", std::hexfloat, hypothesis.score);
    while (id < hypothesis.ids_end) all += text(" ", output.ids[id++]);
    while (log_prob < hypothesis.log_probs_end) {
      all += text(" ", std::hexfloat, output.log_probs[log_prob++]);
    }
  }
  return all;
}

// Every result of a job of three inputs; with `abandon`, the job is dropped after a step.
std::string run_job(fg_engine* engine, int variant, bool abandon = false) {
  std::vector<int32_t> tokens;
  for (int i = 0; i < 600; ++i) tokens.push_back((i * i + variant) % kVocabulary);
  fg_input inputs[3] = {};
  for (int i = 0; i < 3; ++i) {
    inputs[i].tokens = {tokens.data() + i, variant == 0 && i == 0 ? 590 : 1 + 9 * i + variant};
    inputs[i].seed = i;
    inputs[i].max_new_tokens = inputs[i].min_new_tokens = inputs[i].bidirectional = -1;
  }
  fg_job* job = nullptr;
  OK(fg_submit(engine, options(variant).c_str(), inputs, 3, &job));
  std::string results[3];
  for (fg_progress progress{1, 0}; progress.unfinished_inputs > 0;) {
    OK(fg_wait(job, 5, variant % 2, &progress));
    fg_ids news;
    OK(fg_news(job, variant % 3, &news));
    for (const int32_t* i = news.data; i != news.data + news.size; ++i) {
      results[*i] = describe(job, *i);
    }
    if (abandon) break;
  }
  fg_job_free(job);
  CHECK(abandon || (results[0][0] == '1' && results[1][0] == '1' && results[2][0] == '1'),
        "the end of an input was not news");
  return results[0] + results[1] + results[2];
}

void test_threads_share_an_engine(bool with_encoder, const char* precision) {
  constexpr int kJobs = 9;
  const TinyModel model(shape_of(with_encoder, precision));
  fg_engine *alone = nullptr, *shared = nullptr;
  OK(open_on_cpu(model.spec.json(), model.weights, 1, &alone));
  OK(open_on_cpu(model.spec.json(), model.weights, 3, &shared));
  std::vector<std::string> expected;
  for (int i = 0; i < kJobs; ++i) expected.push_back(run_job(alone, i));

  std::atomic<int> next = 0;
  std::vector<std::thread> callers(5);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i; (i = next++) < kJobs;) {
        run_job(shared, i + 1, true);
        fg_activity activity;
        OK(fg_step(shared, i % 2, &activity));
        CHECK(run_job(shared, i) == expected[i], "job ", i, " differs among others");
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  const char* info = nullptr;
  OK(fg_engine_info(shared, &info));
  CHECK(std::string(info).find(R"("cache_bytes":0,)") != std::string::npos, info);
  fg_engine_free(alone);
  fg_engine_free(shared);
}

// Cutting a spec short, or shrinking any weight, is refused and reads nothing out of bounds.
void test_broken_models_are_refused() {
  TinyModel model(shape_of(true, "int8"));
  const std::string spec = model.spec.json();
  const auto refused = [&](const std::string& json) {
    fg_engine* engine = nullptr;
    return open_on_cpu(json, model.weights, 1, &engine) == FG_BAD_VALUE;
  };
  for (size_t size = 0; size < spec.size(); size += 3) CHECK(refused(spec.substr(0, size)), size);
  for (fg_weight& weight : model.weights) {
    weight.bytes -= 4;
    CHECK(refused(spec), "a short weight");
    weight.bytes += 4;
  }
}

void run_rounds(int count) {
  for (int round = 0; round < count; ++round) {
    if (round % 500 == 499) std::this_thread::sleep_for(std::chrono::milliseconds(5));  // to sleep
    const int threads = 1 + round % 4;
    int runs[23] = {};
    const int tasks = round % 23;
    cpu::parallel_for(threads, tasks,
                      [&](int64_t task, int thread) { runs[task] += thread < threads ? 1 : 100; });
    for (int i = 0; i < 23; ++i) CHECK(runs[i] == (i < tasks), "round ", round);
  }
}

void test_pool_runs_each_task_once() {
  run_rounds(3000);
  std::vector<std::thread> callers(10);  // more than it has teams
  for (std::thread& caller : callers) caller = std::thread(run_rounds, 600);
  for (std::thread& caller : callers) caller.join();
}

// Each task waits for the other, so a worker that is not woken makes this hang.
void test_sleeping_workers_are_woken() {
  for (int round = 0; round < 20; ++round) {
    std::atomic<int> arrived = 0;
    const auto meet = [&](int64_t, int) {
      for (++arrived; arrived < 2 + round % 3;) std::this_thread::yield();
    };
    cpu::parallel_for(2 + round % 3, 2 + round % 3, meet);
    std::this_thread::sleep_for(std::chrono::microseconds(250 * round));
  }
}

void test_cgroup_limits() {
  namespace fs = std::filesystem;
  const std::string root = fs::temp_directory_path() / text("fast_generation-cgroups-", getpid());
  const auto write = [&](const std::string& path, const char* content) {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << content << '\n';
  };
  CHECK(cgroup_cpus(root) == kMaxThreads && cgroup_free_bytes(root) == INT64_MAX, "no cgroups");

  write("/proc/self/cgroup", "0::/pod/box");
  write("/sys/fs/cgroup/pod/cpu.max", "280000 100000");
  write("/sys/fs/cgroup/pod/box/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pod/memory.max", "max");
  write("/sys/fs/cgroup/pod/box/memory.max", "5000");
  write("/sys/fs/cgroup/pod/box/memory.stat", "file 3000\nanon 1200");
  CHECK(cgroup_cpus(root) == 3 && cgroup_free_bytes(root) == 3800, "version 2");

  // A container sees its own group at the root, under the host's name for it.
  write("/proc/self/cgroup", "5:memory:/host/box\n3:cpu,cpuacct:/host/box");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9000");
  write("/sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 2000");
  CHECK(cgroup_cpus(root) == 1 && cgroup_free_bytes(root) == 7000, "version 1");
  fs::remove_all(root);
}

}  // namespace
}  // namespace fg::test

int main() {
  using namespace fg::test;
  test_pool_runs_each_task_once();
  test_sleeping_workers_are_woken();
  test_cgroup_limits();
  test_broken_models_are_refused();
  test_threads_share_an_engine(false, "float32");
  test_threads_share_an_engine(true, "bfloat16");
}
