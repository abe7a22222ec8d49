// Guesses the next few tokens of live requests, so that one pass of the real weights can check
// them all. Guesses decide only how many steps a text takes, never what it is.
#pragma once

#include <optional>
#include <vector>

#include "engine/decoding.h"
#include "engine/derived.h"
#include "engine/transformer.h"

namespace fg {

class Guesser {
 public:
  Guesser(Backend& backend, Derived& derived) : backend_(backend), derived_(derived) {}

  // Leaves guesses with those of the step's requests for which they are likely to pay.
  void guess(const std::vector<Decoding*>& riders, PageSource& pages);

 private:
  // How many guesses to make with a draft, or 0 after copying some or deciding against any.
  int plan(Decoding& rider, int most, const Draft*& draft);

  Backend& backend_;
  Derived& derived_;
  const Draft* drafting_with_ = nullptr;
  std::optional<Transformer> drafter_;
};

}  // namespace fg
