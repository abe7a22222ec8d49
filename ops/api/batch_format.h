// How a caller pads its inputs and wants its results laid out. docs/architecture.md has the keys.
#pragma once

#include <optional>

#include "common/json.h"
#include "engine/engine.h"

namespace fg {

struct BatchFormat {
  enum class Slots { kFlat, kBeams, kBeamsAndAlive };

  static BatchFormat parse(const Json& json, const Options& options);

  std::optional<int32_t> pad_token, bos_token, last_token, prefix_pad_token;
  bool embeddings;  // the op's EncoderOutput holds the input's embeddings
  bool pads_left, restart_positions, relative_length;
  int max_input_tokens;
  Tokens closing_tokens;  // what a truncated source keeps of its end, such as </s>
  int32_t fill_token;
  bool full_length, time_major;
  Slots slots;
};

// A finished job's results as two dense tensors.
class PaddedResults {
 public:
  // offsets[i] is where row i's tokens start in the caller's rows of this width.
  PaddedResults(const BatchFormat& format, int64_t width, int hidden_size,
                std::vector<int64_t> offsets)
      : format_(format), width_(width), hidden_size_(hidden_size), offsets_(std::move(offsets)) {}

  void shapes(const Job& job, fg_shape& ids, fg_shape& scores) const;
  void write(const Job& job, int32_t* ids, float* scores) const;

 private:
  // Every output sequence in order, with null for an empty slot.
  std::vector<const Hypothesis*> sequences(const Job& job) const;
  int64_t steps(const Job& job) const;
  int slots_per_input(const Options& options) const;

  BatchFormat format_;
  int64_t width_;
  int hidden_size_;
  std::vector<int64_t> offsets_;
};

}  // namespace fg
