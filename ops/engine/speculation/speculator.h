// Guesses the next few tokens of live requests, so that one pass of the real weights can check
// them all. Guesses decide only how many steps a text takes, never what it is.
#pragma once

#include <optional>
#include <vector>

#include "engine/derived_weights.h"
#include "engine/sequence_group.h"
#include "engine/transformer.h"

namespace fg {

class Speculator {
 public:
  Speculator(Backend& backend, DerivedWeights& derived) : backend_(backend), derived_(derived) {}

  // Leaves guesses with those of the step's requests for which they are likely to pay.
  void propose(const std::vector<SequenceGroup*>& running, PagePool& pages);

 private:
  // How many guesses to make with a draft, or 0 after copying some or deciding against any.
  int plan(SequenceGroup& group, int most, const Draft*& draft);

  Backend& backend_;
  DerivedWeights& derived_;
  const Draft* current_draft_ = nullptr;
  std::optional<Transformer> draft_transformer_;
};

}  // namespace fg
