#include "api/batch_format.h"

#include <algorithm>
#include <cmath>

#include "common/error.h"
#include "common/fields.h"

namespace fg {

BatchFormat BatchFormat::parse(const Json& json, const Options& options) {
  Fields fields(json, "");
  const auto token = [&](const char* key) -> std::optional<int32_t> {
    if (!fields.find(key)) return {};
    return fields.integer(key, INT32_MIN, INT32_MAX);
  };
  BatchFormat format;
  format.pad_token = token("pad_token_id");
  format.bos_token = token("bos_token_id");
  format.last_token = token("last_token_id");
  format.prefix_pad_token = token("prefix_pad_token_id");
  format.pads_left = fields.choice("padding_side", {"right", "left"}, 0) == 1;
  format.embeddings = fields.flag("embeddings");
  format.restart_positions = fields.flag("restart_positions");
  format.relative_length = fields.flag("relative_length");
  format.max_input_tokens = fields.integer("max_input_tokens", 1, INT32_MAX, INT32_MAX);
  format.closing_tokens = fields.integers("closing_token_ids", 0, INT32_MAX);
  format.fill_token =
      token("fill_token_id").value_or(options.end_tokens.empty() ? 0 : options.end_tokens[0]);
  format.full_length = fields.flag("full_length");
  format.time_major = fields.flag("time_major", true);
  format.slots = Slots(fields.choice("slots", {"flat", "beams", "beams_and_alive"}, 0));
  fields.refuse_unread();
  if (options.task == Task::kScore || options.task == Task::kForward) {
    refuse("a padded batch can generate or encode; 'score' and 'forward' need Generator");
  }
  if (format.slots != Slots::kFlat && options.task != Task::kBeam) {
    refuse("slots"_option, " must be 'flat' outside beam search");
  }
  return format;
}

int PaddedResults::slots_per_input(const Options& options) const {
  return options.num_return_sequences *
         (format_.slots == BatchFormat::Slots::kBeamsAndAlive ? 2 : 1);
}

std::vector<const Hypothesis*> PaddedResults::sequences(const Job& job) const {
  const size_t count = job.state->options.num_return_sequences;
  std::vector<const Hypothesis*> all;
  const auto add = [&](const std::vector<Hypothesis>& some) {
    for (size_t i = 0; i < count; ++i) all.push_back(i < some.size() ? &some[i] : nullptr);
  };
  for (const auto& request : job.requests) {
    add(request->results.hypotheses);
    if (format_.slots == BatchFormat::Slots::kBeamsAndAlive) add(request->results.alive);
  }
  return all;
}

int64_t PaddedResults::steps(const Job& job) const {
  int64_t steps = 0;
  if (format_.full_length) {
    if (job.requests.empty()) return job.state->options.max_new_tokens;
    for (const auto& request : job.requests) {
      steps = std::max<int64_t>(steps, request->input.max_new_tokens);
    }
  }
  for (const Hypothesis* sequence : sequences(job)) {
    if (sequence) steps = std::max<int64_t>(steps, sequence->tokens.size());
  }
  return steps;
}

void PaddedResults::shapes(const Job& job, fg_shape& ids, fg_shape& scores) const {
  for (const auto& request : job.requests) request->throw_if_failed();
  const int64_t inputs = job.requests.size(), slots = slots_per_input(job.state->options);
  if (job.state->options.task == Task::kEncode) {
    ids = {{0}, 1};
    scores = {{inputs, width_, hidden_size_}, 3};
    return;
  }
  scores = format_.slots == BatchFormat::Slots::kFlat ? fg_shape{{inputs * slots}, 1}
                                                      : fg_shape{{inputs, slots}, 2};
  ids.rank = scores.rank + 1;
  std::copy_n(scores.dims, scores.rank, ids.dims + format_.time_major);
  ids.dims[format_.time_major ? 0 : scores.rank] = steps(job);
}

void PaddedResults::write(const Job& job, int32_t* ids, float* scores) const {
  if (job.state->options.task == Task::kEncode) {
    std::fill_n(scores, job.requests.size() * width_ * hidden_size_, 0.f);
    for (size_t i = 0; i < job.requests.size(); ++i) {
      const std::vector<float>& states = job.requests[i]->values;
      std::copy(states.begin(), states.end(), scores + (i * width_ + offsets_[i]) * hidden_size_);
    }
    return;
  }
  const std::vector<const Hypothesis*> all = sequences(job);
  const int64_t count = all.size(), length = steps(job);
  std::fill_n(ids, count * length, format_.fill_token);
  for (int64_t i = 0; i < count; ++i) {
    scores[i] = all[i] ? all[i]->score : -INFINITY;
    for (int64_t t = 0; all[i] && t < int64_t(all[i]->tokens.size()); ++t) {
      ids[format_.time_major ? t * count + i : i * length + t] = all[i]->tokens[t];
    }
  }
}

}  // namespace fg
