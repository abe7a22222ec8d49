// Narrow copies of a model's weights: the draft model, and the screen for the head. They are made
// when first needed, and never exported. While memory is too short for one, the engine does without
// it, and tries again once a second.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "common/once_per_second.h"
#include "engine/model.h"

namespace fg {

struct Draft {
  Model model;  // with a narrow decoder, and the screen as its head
  double cost;  // the time of its step, as a share of the real model's
};

class DerivedWeights {
 public:
  DerivedWeights(const Model& model, Backend& backend);

  // Returns null if the head is small or narrow already, or if memory is short.
  const Screen* screen();

  // Returns null if memory is short.
  const Draft* draft(Precision precision);

  // The precision that draft="auto" uses, or nothing if a draft would not be faster.
  std::optional<Precision> automatic_draft() const { return automatic_draft_; }

  // Whether the last try to make a draft failed. Any thread may ask.
  bool draft_lacks_memory() const { return draft_lacks_memory_; }

 private:
  // Returns an empty buffer unless more than `room` bytes are free.
  Buffer allocate(int64_t bytes, int64_t room);
  std::optional<Draft> make_draft(Precision precision);

  const Model& model_;
  Backend& backend_;
  std::optional<Precision> automatic_draft_;
  OncePerSecond screen_tries_, draft_tries_;
  bool wants_screen_;
  Buffer screen_memory_;
  std::optional<Screen> screen_;
  std::array<std::optional<Draft>, kPrecisions> drafts_;
  std::atomic<bool> draft_lacks_memory_ = false;
};

}  // namespace fg
