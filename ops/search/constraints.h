// What one input's options allow next: forced tokens, bans and penalties.
#pragma once

#include "backend/query.h"
#include "search/options.h"

namespace fg {

struct Constraints {
  // The token that must follow `generated` new ones, or -1.
  int32_t forced(int generated) const;

  // Whether `token` ends a sequence as its new token number `length`. In a prefix, none does.
  bool ends(int32_t token, int length) const {
    return length > int(prefix.size()) && options.is_end(token);
  }

  // Sets the query's bans and penalties. The work does not grow with the vocabulary.
  void edit(const Tokens& generated, Query& query) const;

  const Options& options;
  Tokens context;  // the decoder's tokens before the new ones
  Tokens prefix;
  int max_new_tokens, min_new_tokens;
  uint64_t seed;
  int new_in_context = 0;  // when this search continues another's output; for messages
};

}  // namespace fg
