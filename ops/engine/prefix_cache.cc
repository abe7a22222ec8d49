#include "engine/prefix_cache.h"

namespace fg {

constexpr size_t kMaxEntries = 4;

const PageTable* PrefixCache::find(const Tokens& tokens) const {
  for (const Entry& entry : entries_) {
    if (entry.tokens == tokens) return &entry.pages;
  }
  return nullptr;
}

void PrefixCache::add(const Tokens& tokens, const PageTable& pages) {
  const int length = int(tokens.size());
  if (length == 0 || pages.length() < length || find(tokens)) return;
  if (entries_.size() == kMaxEntries) entries_.pop_front();
  entries_.push_back({tokens, pages.fork(length)});
}

}  // namespace fg
