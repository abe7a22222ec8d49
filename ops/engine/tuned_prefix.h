// The keys and values that prefix tuning puts in front of every sequence. They lie in pages of
// their own, which only attention knows of: the rest of the engine counts positions without them.
#pragma once

#include <vector>

#include "engine/batch.h"
#include "engine/model.h"

namespace fg {

class TunedPrefix {
 public:
  TunedPrefix(const Stack& stack, Backend& backend);

  // The slots of all its pages' lanes, and then the operations that fill them.
  std::vector<Slot> slots() const;
  void store(Device<Slot> slots) const;

  // The plan with these pages in front of every sequence.
  AttentionPlan prepend_to(const AttentionPlan& plan) const;

  // A position must keep its lane, so the prefix ends with a page. The lanes before it are hidden.
  int hidden_keys() const { return int(pages_.size()) * kPageTokens - tokens_; }

 private:
  const Stack& stack_;
  Backend& backend_;
  const int tokens_;
  std::vector<Buffer> pages_;
};

}  // namespace fg
