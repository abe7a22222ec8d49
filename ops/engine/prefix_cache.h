// Keeps the keys and values of recent static prompts, so that later requests share their pages.
#pragma once

#include <deque>

#include "engine/kv_cache.h"
#include "search/options.h"

namespace fg {

class PrefixCache {
 public:
  // The pages of exactly these tokens, or null.
  const PageTable* find(const Tokens& tokens) const;

  // `pages` belongs to a sequence that starts with `tokens`. Nothing is added if the tokens are
  // cached already, or if the sequence has not computed all of them yet.
  void add(const Tokens& tokens, const PageTable& pages);

  bool empty() const { return entries_.empty(); }
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Tokens tokens;
    PageTable pages;
  };

  std::deque<Entry> entries_;  // oldest first
};

}  // namespace fg
