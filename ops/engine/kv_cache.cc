#include "engine/kv_cache.h"

#include <algorithm>

namespace fg {

Page PagePool::take() {
  auto page = std::make_unique<PageContents>(
      PageContents{backend_.allocate(page_bytes()), pages_in_tables_});
  ++pages_in_use_;
  return std::shared_ptr<PageContents>(page.release(), [this](const PageContents* contents) {
    --pages_in_use_;
    delete contents;
  });
}

Slot PageTable::append(PagePool& pool, const TokenInput& input) {
  const int position = length();
  if (!open_page_.contents() || position % kPageTokens == 0) open_page_ = pool.take();
  open_page_.contents()->inputs[position % kPageTokens] = input;
  const Device<float> page = open_page_.contents()->buffer.as<float>();
  if (pages_.empty() || pages_.back() != open_page_) {
    pages_.push_back(open_page_);
    spans_.push_back({page, position, position});
  }
  ++spans_.back().end;
  return {page, position};
}

void PageTable::share(const SharedSpan& span) {
  pages_.push_back(span.page);
  spans_.push_back({span.page->buffer.as<float>(), span.begin, span.end});
}

void PageTable::truncate(int length) {
  while (this->length() > length) {
    open_page_ = pages_.back();
    if (spans_.back().begin < length) {
      spans_.back().end = length;
    } else {
      spans_.pop_back();
      pages_.pop_back();
    }
  }
}

PageTable PageTable::fork(int length) const {
  PageTable child;
  for (size_t i = 0; i < spans_.size() && spans_[i].begin < length; ++i) {
    child.spans_.push_back({spans_[i].page, spans_[i].begin, std::min(spans_[i].end, length)});
    child.pages_.push_back(pages_[i]);
  }
  return child;
}

int PageTable::shared_length(const PageTable& other) const {
  int length = 0;
  for (size_t i = 0; i < std::min(spans_.size(), other.spans_.size()); ++i) {
    if (pages_[i] != other.pages_[i]) break;
    length = std::min(spans_[i].end, other.spans_[i].end);
    if (spans_[i].end != other.spans_[i].end) break;
  }
  return length;
}

std::vector<PageTable> PageTable::reorder(std::vector<PageTable> tables,
                                          const std::vector<int>& parents) {
  // A parent's first child takes over its table, and so continues the same span. Later children
  // fork. They reuse the open pages of tables that ended, whose remaining lanes nobody else needs.
  std::vector<int> heirs(tables.size(), -1);
  for (int i = int(parents.size()); i-- > 0;) heirs[parents[i]] = i;
  std::vector<PageTable> children(parents.size());
  size_t ended = 0;
  for (int i = 0; i < int(parents.size()); ++i) {
    const int heir = heirs[parents[i]];
    if (heir == i) {
      children[i] = std::move(tables[parents[i]]);
      continue;
    }
    children[i] = children[heir].fork(children[heir].length());
    while (ended < tables.size() && heirs[ended] >= 0) ++ended;
    if (ended < tables.size()) children[i].open_page_ = std::move(tables[ended++].open_page_);
  }
  return children;
}

}  // namespace fg
