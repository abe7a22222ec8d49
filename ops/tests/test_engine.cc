// Drives the C interface from many threads. Mostly food for the sanitizers: the Python tests hold
// the results to references, and these hold them to the same jobs run alone.

#include <atomic>
#include <deque>
#include <string>
#include <thread>

#include "cpu/thread_pool.h"
#include "include/fast_generation.h"
#include "tests/check.h"

#define OK(call) CHECK((call) == FG_OK, fg_error())

namespace fg::test {
namespace {

constexpr int kVocabulary = 1031, kHidden = 24, kFfn = 40;

class TinyModel {
 public:
  TinyModel(bool with_encoder, const char* precision)
      : with_encoder_(with_encoder), precision_(precision) {
    if (with_encoder) add_stack("encoder.", false);
    add_stack("decoder.", with_encoder);
    add_matrix("head.weight", kHidden, kVocabulary);
  }

  std::string spec() const {
    const std::string stack =
        text(R"({"layers":2,"heads":4,"kv_heads":4,"head_size":6,"ffn_size":)", kFfn,
             R"(,"vocab_size":)", kVocabulary,
             R"(,"max_positions":2000,"activation":"gelu","attention_scale":0.4,)",
             R"("norm":"layer","norm_epsilon":1e-5,"norm_placement":"pre","embedding_scale":1,)",
             R"("types":0,"roles":0,"relative_distance":0,"rotary_size":4})");
    return text(
        R"({"format":1,"precision":")", precision_, R"(","hidden_size":)", kHidden,
        R"(,"embedding_size":)", kHidden, R"(,"head_scale":1,"head_norm_epsilon":0,)",
        with_encoder_ ? R"("kind":"encoder_decoder","encoder":)" + stack : R"("kind":"decoder")",
        R"(,"decoder":)", stack, R"(,"tensors":{)", names_.substr(1), "}}");
  }

  std::vector<fg_weight> weights;

 private:
  float* add(const std::string& name, std::vector<float> values) {
    names_ += text(",\"", name, "\":", weights.size());
    std::vector<float>& kept = storage_.emplace_back(std::move(values));
    weights.push_back({kept.data(), int64_t(kept.size() * sizeof(float))});
    return kept.data();
  }

  void add_matrix(const std::string& name, int inputs, int outputs) {
    const std::vector<float> values = random_floats(inputs * outputs, 0.25);
    const bool vocabulary = outputs == kVocabulary;
    const fg_matrix matrix{"",          precision_, values.data(), inputs, outputs,
                           4 * outputs, 4,          vocabulary,    nullptr};
    int64_t bytes = 0;
    OK(fg_packed_bytes(&matrix, &bytes));
    OK(fg_pack(&matrix, add(name, std::vector<float>(bytes / 4))));
  }

  void add_stack(const std::string& stack, bool cross) {
    add_matrix(stack + "embedding", kHidden, kVocabulary);
    add(stack + "rotary_frequencies", {1, 0.1f});
    for (const std::string& layer : {stack + "layers.0.", stack + "layers.1."}) {
      add(layer + "attention.norm.weight", random_floats(kHidden));
      add_matrix(layer + "attention.qkv.weight", kHidden, 3 * kHidden);
      add_matrix(layer + "attention.out.weight", kHidden, kHidden);
      add(layer + "ffn.norm.weight", random_floats(kHidden));
      add_matrix(layer + "ffn.up.weight", kHidden, kFfn);
      add_matrix(layer + "ffn.down.weight", kFfn, kHidden);
      if (!cross) continue;
      add(layer + "cross.norm.weight", random_floats(kHidden));
      add_matrix(layer + "cross.q.weight", kHidden, kHidden);
      add_matrix(layer + "cross.kv.weight", kHidden, 2 * kHidden);
      add_matrix(layer + "cross.out.weight", kHidden, kHidden);
    }
  }

  bool with_encoder_;
  const char* precision_;
  std::string names_;
  std::deque<std::vector<float>> storage_;
};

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
  std::string results;
  for (fg_progress progress{1, 0}; progress.unfinished_inputs > 0;) {
    OK(fg_wait(job, 5, variant % 2, &progress));
    results.clear();
    for (int i = 0; i < 3; ++i) {
      const char* json = nullptr;
      OK(fg_read(job, i, 0, &json));
      results += json;
    }
    if (abandon) break;
  }
  fg_job_free(job);
  return results;
}

void test_threads_share_an_engine(bool with_encoder, const char* precision) {
  constexpr int kJobs = 9;
  const TinyModel model(with_encoder, precision);
  fg_engine *alone = nullptr, *shared = nullptr;
  OK(fg_engine_create(model.spec().c_str(), model.weights.data(), model.weights.size(), 1, &alone));
  OK(fg_engine_create(model.spec().c_str(), model.weights.data(), model.weights.size(), 3,
                      &shared));
  std::vector<std::string> expected;
  for (int i = 0; i < kJobs; ++i) expected.push_back(run_job(alone, i));

  std::atomic<int> next = 0;
  std::vector<std::thread> callers(5);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i; (i = next++) < kJobs;) {
        run_job(shared, i + 1, true);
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
  TinyModel model(true, "int8");
  const std::string spec = model.spec();
  const auto refused = [&](const std::string& json) {
    fg_engine* engine = nullptr;
    return fg_engine_create(json.c_str(), model.weights.data(), model.weights.size(), 1, &engine) ==
           FG_BAD_VALUE;
  };
  for (size_t size = 0; size < spec.size(); size += 3) CHECK(refused(spec.substr(0, size)), size);
  for (fg_weight& weight : model.weights) {
    weight.bytes -= 4;
    CHECK(refused(spec), "a short weight");
    weight.bytes += 4;
  }
}

void test_pool_runs_each_task_once() {
  for (int round = 0; round < 3000; ++round) {
    const int threads = 1 + round % 4;
    int runs[23] = {};
    const int tasks = round % 23;
    cpu::parallel_for(threads, tasks,
                      [&](int64_t task, int thread) { runs[task] += thread < threads ? 1 : 100; });
    for (int i = 0; i < 23; ++i) CHECK(runs[i] == (i < tasks), "round ", round);
  }
}

}  // namespace
}  // namespace fg::test

int main() {
  using namespace fg::test;
  test_pool_runs_each_task_once();
  test_broken_models_are_refused();
  test_threads_share_an_engine(false, "float32");
  test_threads_share_an_engine(true, "bfloat16");
}
