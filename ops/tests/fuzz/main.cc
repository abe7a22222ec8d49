// `fuzz RUNS [FIRST]` feeds the C interface input that is valid but for a fault or two. Each call
// must work or refuse with a message, and a sanitizer watches the memory. A run depends on its
// number alone, which is printed if it fails.

#include <signal.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <optional>

#include "tests/fuzz/inputs.h"
#include "tests/fuzz/settings.h"

extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "abort_on_error=1:malloc_context_size=0:quarantine_size_mb=16";  // for speed
}
extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() {
  return "abort_on_error=1:print_stacktrace=1";
}

namespace fg::test {
namespace {

constexpr int kRunsPerModel = 500;
constexpr int kHangSeconds = 120;
constexpr int kMostSteps = 24;

int64_t run_number;

void report_run(int signal_number) {
  dprintf(2, "run %ld %s\n", long(run_number), signal_number == SIGALRM ? "hangs" : "failed");
  _exit(1);
}

// Whether the call worked. The only other thing that it may do is to refuse.
bool works(fg_status status) {
  CHECK(status == FG_OK || ((status == FG_BAD_VALUE || status == FG_BAD_TYPE) && *fg_error()),
        "run ", run_number, ": status ", status, ", ", fg_error());
  return status == FG_OK;
}

using EngineHandle = std::unique_ptr<fg_engine, void (*)(fg_engine*)>;
using JobHandle = std::unique_ptr<fg_job, void (*)(fg_job*)>;

EngineHandle open(const std::string& spec, const std::vector<fg_weight>& weights, int threads = 1) {
  fg_engine* engine = nullptr;
  works(open_on_cpu(spec, weights, threads, &engine));
  return {engine, fg_engine_free};
}

// Each target returns whether its input was taken, and so reached the code behind the checks.
class Run {
 public:
  Run(Dice& dice, const TinyModel& model, fg_engine* engine)
      : dice_(dice), model_(model), shape_(model.shape), engine_(engine) {}

  bool json() {
    const std::string task = random_task(dice_, shape_, true);
    std::string texts[] = {spoiled(random_options(dice_, shape_, task), dice_.below(2)),
                           spoiled(random_layout(dice_, shape_, task), dice_.below(2))};
    if (!dice_.one_in(3)) dice_.spoil(texts[dice_.below(2)]);
    int32_t ids = 0, scores = 0;
    return works(fg_batch_ranks(texts[0].c_str(), texts[1].c_str(), &ids, &scores));
  }

  bool spec() {
    Spec spec = model_.spec;
    std::vector<fg_weight> weights = model_.weights;
    fg_weight& weight = weights[dice_.below(weights.size())];
    const int fault = int(dice_.below(12));
    if (fault == 0) weight.bytes = dice_.one_in(4) ? -1 : dice_.below(weight.bytes);
    if (fault == 1) weight = {static_cast<const char*>(weight.data) + 1, weight.bytes - 1};
    if (fault == 2) std::swap(weight, weights[0]);
    if (fault == 3) weights.resize(dice_.below(weights.size()));
    for (bool more = fault > 4; more; more = dice_.one_in(4)) {
      dice_.spoil(*dice_.pick({&spec.top, &spec.encoder, &spec.decoder, &spec.tensors}),
                  dice_.pick<int64_t>({shape_.hidden, shape_.head_size, int64_t(weights.size())}));
    }
    std::string json = spec.json();
    if (fault == 4) dice_.spoil(json);
    const EngineHandle engine = open(json, weights);
    // The caller of fg_submit must know the true width of its states; a batch says its own.
    if (engine) run_batch(engine.get(), 0);
    return bool(engine);
  }

  bool weights() {
    std::vector<fg_weight> weights = model_.weights;
    fg_weight& weight = weights[dice_.below(weights.size())];
    std::vector<float> copy(weight.bytes / 4);
    std::memcpy(copy.data(), weight.data, weight.bytes);
    weight.data = copy.data();
    // Scales and indices follow a matrix's panels.
    const size_t first =
        dice_.one_in(2) ? 0 : copy.size() - dice_.below(std::min<size_t>(copy.size(), 1024));
    for (int count = dice_.pick({1, 4, 300}); count > 0 && first < copy.size(); --count) {
      float& value = copy[first + dice_.below(copy.size() - first)];
      const uint64_t bits = dice_.bits();
      std::memcpy(&value, &bits, sizeof value);
      if (dice_.one_in(2)) value = dice_.odd_float();
    }
    return run_rows(open(model_.spec.json(), weights, dice_.one_in(50) ? 3 : 1).get(), 0);
  }

  bool pack() {
    const int inputs = dice_.between(1, 70), outputs = dice_.between(1, 70),
              offset = dice_.one_in(3);
    std::vector<float> values(inputs * outputs), gain(inputs, 1);
    for (float& value : values) value = float(dice_.between(-9, 9) * dice_.below(2));
    for (std::vector<float>* floats : {&values, &gain}) {
      if (dice_.one_in(2)) (*floats)[dice_.below(floats->size())] = dice_.odd_float();
    }
    std::vector<char> bytes(offset + 4 * values.size());
    std::memcpy(bytes.data() + offset, values.data(), 4 * values.size());
    const bool transposed = dice_.one_in(2);
    fg_matrix matrix{"matrix",
                     dice_.pick({"float32", "bfloat16", "float16", "int8", "int4", "int"}),
                     bytes.data() + offset,
                     inputs,
                     outputs,
                     transposed ? 4 : 4 * outputs,
                     transposed ? 4 * inputs : 4,
                     dice_.one_in(2),
                     dice_.one_in(2) ? gain.data() : nullptr,
                     nullptr};
    if (dice_.one_in(8)) matrix.inputs = dice_.pick<int64_t>({0, -1, (1 << 24) + 1, INT64_MIN});
    int64_t size = 0;
    if (!works(fg_packed_bytes(&matrix, &size))) return false;
    return works(fg_pack(&matrix, std::vector<float>(size / 4).data()));
  }

  bool rows() { return run_rows(engine_, dice_.pick({0, 1, 1, 1, 2, 2, 3})); }
  bool batch() { return run_batch(engine_, dice_.pick({0, 1, 1, 1, 2, 2, 3})); }

 private:
  std::string spoiled(Object object, int faults) {
    for (; faults > 0; --faults) dice_.spoil(object, shape_.vocabulary);
    return object.json();
  }

  // Takes some of the faults that are left to make.
  int share(int& faults, int one_in) {
    int taken = 0;
    for (; faults > 0 && dice_.one_in(one_in); --faults) ++taken;
    return taken;
  }

  // Hundreds of beams are valid too, and a few steps of them show enough.
  void finish(fg_engine* engine, fg_job* job, int64_t count) {
    fg_activity activity{true, 0};
    fg_output output;
    fg_ids news;
    for (int step = 0, last = dice_.one_in(6) ? dice_.between(0, 2) : kMostSteps;
         activity.work_is_left && step < last; ++step) {
      OK(fg_step(engine, false, &activity));
      if (!dice_.one_in(4)) continue;
      works(fg_read(job, dice_.between(-1, 2), dice_.between(-1, 2), &output));
      OK(fg_news(job, step % 2, &news));
      CHECK(news.size <= count, "run ", run_number, ": too much news");
      if (dice_.one_in(4)) works(fg_cancel(job, dice_.between(-1, 2)));
    }
    for (int64_t i = 0; i < count; ++i) OK(fg_cancel(job, i));
  }

  bool run_rows(fg_engine* engine, int faults) {
    const std::string task = random_task(dice_, shape_, false);
    const std::string options = spoiled(random_options(dice_, shape_, task), share(faults, 2));
    Inputs maker(dice_, shape_);
    std::vector<fg_input> inputs(dice_.between(1, 2));
    for (fg_input& input : inputs) input = maker.row(task == "score" && shape_.has_encoder());
    for (; faults > 0; --faults) maker.spoil(inputs[dice_.below(inputs.size())]);
    fg_job* job = nullptr;
    if (!works(fg_submit(engine, options.c_str(), inputs.data(), inputs.size(), &job)))
      return false;
    const JobHandle owner(job, fg_job_free);
    finish(engine, job, inputs.size());
    fg_output output;
    if (works(fg_read(job, 0, 0, &output))) {
      std::vector<float> values(output.value_count + dice_.one_in(9));
      works(fg_take_values(job, 0, values.data(), values.size()));
    }
    return true;
  }

  bool run_batch(fg_engine* engine, int faults) {
    const std::string task = random_task(dice_, shape_, true);
    const std::string options = spoiled(random_options(dice_, shape_, task), share(faults, 6));
    const std::string layout = spoiled(random_layout(dice_, shape_, task), share(faults, 6));
    Inputs maker(dice_, shape_);
    const fg_batch batch = maker.batch(faults);
    fg_job* job = nullptr;
    if (!works(fg_submit_batch(engine, options.c_str(), layout.c_str(), &batch, &job)))
      return false;
    const JobHandle owner(job, fg_job_free);
    const fg_tensor& sized = batch.encoder_output.dtype ? batch.encoder_output : batch.input_ids;
    finish(engine, job, sized.dtype ? sized.shape[0] : 0);
    fg_shape shapes[2];
    if (!works(fg_batch_shapes(job, &shapes[0], &shapes[1]))) return true;
    const auto size = [](const fg_shape& shape) {
      int64_t count = 1;
      for (int axis = 0; axis < shape.rank; ++axis) count *= shape.dims[axis];
      return count;
    };
    std::vector<int32_t> ids(size(shapes[0]));
    std::vector<float> scores(size(shapes[1]));
    OK(fg_batch_write(job, ids.data(), scores.data()));
    return true;
  }

  Dice& dice_;
  const TinyModel& model_;
  const Shape& shape_;
  fg_engine* engine_;
};

struct Target {
  const char* name;
  bool (Run::*run)();
  int percent;
  int64_t runs = 0, taken = 0;
};

void fuzz(int64_t first, int64_t count) {
  Target targets[] = {{"options and layouts", &Run::json, 60}, {"specs", &Run::spec, 6},
                      {"packed weights", &Run::weights, 2},    {"matrices to pack", &Run::pack, 1},
                      {"unpadded inputs", &Run::rows, 13},     {"padded batches", &Run::batch, 18}};
  std::optional<TinyModel> model;
  EngineHandle engine(nullptr, fg_engine_free);
  for (run_number = first; run_number < first + count; ++run_number) {
    if (!model || run_number % kRunsPerModel == 0) {
      alarm(kHangSeconds);
      Dice dice(~(run_number / kRunsPerModel));
      generator.seed(dice.bits());
      engine = nullptr;
      model.emplace(random_shape(dice));
      engine = open(model->spec.json(), model->weights);
      CHECK(engine, "run ", run_number, ": ", fg_error());
    }
    Dice dice(run_number);
    Target* target = targets;
    for (int point = int(dice.below(100)); point >= target->percent;) point -= target++->percent;
    ++target->runs;
    target->taken += (Run(dice, *model, engine.get()).*target->run)();
  }
  for (const Target& target : targets) {
    std::printf("%-20s %7ld runs, %7ld taken\n", target.name, long(target.runs),
                long(target.taken));
    // Input that is always refused would test only the first check.
    CHECK(target.runs < 100 || target.taken > target.runs / 20, target.name);
  }
}

}  // namespace
}  // namespace fg::test

int main(int count, char** words) {
  CHECK(count == 2 || count == 3, "usage: fuzz RUNS [FIRST]");
  for (const int number : {SIGABRT, SIGALRM}) signal(number, fg::test::report_run);
  fg::test::fuzz(count == 3 ? std::atoll(words[2]) : 0, std::atoll(words[1]));
}
