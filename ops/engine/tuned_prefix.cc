#include "engine/tuned_prefix.h"

namespace fg {

TunedPrefix::TunedPrefix(const Stack& stack, Backend& backend)
    : stack_(stack), backend_(backend), tokens_(stack.tuned_prefix.count / stack.layers.size()) {
  for (int first = 0; first < tokens_; first += kPageTokens) {
    pages_.push_back(backend.allocate(stack.page_shape(false).page_bytes()));
  }
}

std::vector<Slot> TunedPrefix::slots() const {
  std::vector<Slot> slots;
  for (int position = 0; position < hidden_keys() + tokens_; ++position) {
    slots.push_back({pages_[position / kPageTokens].as<float>(), position});
  }
  return slots;
}

void TunedPrefix::store(Device<Slot> slots) const {
  const CacheShape cache = stack_.page_shape(false);
  for (int layer = 0; layer < cache.layers; ++layer) {
    const Rows own = stack_.tuned_prefix.rows(layer * tokens_, tokens_);
    // Attention reads hidden lanes too, so they get copies of the first token.
    if (hidden_keys()) backend_.store({own.data, hidden_keys(), own.width, 0}, cache, layer, slots);
    backend_.store(own, cache, layer, slots + hidden_keys());
  }
}

AttentionPlan TunedPrefix::prepend_to(const AttentionPlan& plan) const {
  const int pages = int(pages_.size()), shift = pages * kPageTokens;
  AttentionPlan longer;
  longer.most_readers = plan.most_readers;
  for (const AttentionGroup& group : plan.groups) {
    longer.groups.push_back({group.first_row, group.rows, group.shared_keys + shift});
  }
  int copied = -1, first_span = 0;
  for (const AttentionRow& row : plan.rows) {
    if (row.first_span != copied) {
      copied = row.first_span;
      first_span = int(longer.spans.size());
      for (int i = 0; i < pages; ++i) {
        longer.spans.push_back({pages_[i].as<float>(), i * kPageTokens, (i + 1) * kPageTokens});
      }
      for (int i = copied; i < copied + row.spans; ++i) {
        const PageSpan& span = plan.spans[i];
        longer.spans.push_back({span.page, span.begin + shift, span.end + shift});
      }
    }
    longer.rows.push_back({first_span, row.keys + shift, row.position + shift, row.spans + pages});
  }
  return longer;
}

}  // namespace fg
