#include "engine/kv_cache.h"

#include <algorithm>

namespace fg {

Page PagePool::take(int64_t bytes) {
  auto page = std::make_unique<PageContents>(
      PageContents{bytes ? backend_.allocate(bytes) : Buffer(), bytes, bytes_in_tables_});
  bytes_in_use_ += bytes;
  return std::shared_ptr<PageContents>(page.release(), [this](const PageContents* contents) {
    bytes_in_use_ -= contents->bytes;
    delete contents;
  });
}

void PageTable::add_span(const Pages& pages, int begin, int end, bool windowed) {
  pages_.push_back(pages);
  spans_.push_back({pages.page.memory(), begin, end});
  if (windowed) window_spans_.push_back({pages.window_page.memory(), begin, end});
}

void PageTable::set_end(int end) {
  spans_.back().end = end;
  if (!window_spans_.empty()) window_spans_.back().end = end;
}

TokenSlot PageTable::append(PagePool& pool, const TokenInput& input) {
  const int position = length();
  if (!open_.page.contents() || position % kPageTokens == 0) {
    open_ = {pool.take(), pool.take_windowed()};
  }
  open_.page.contents()->inputs[position % kPageTokens] = input;
  if (pages_.empty() || pages_.back().page != open_.page) {
    add_span(open_, position, position, pool.window());
  }
  set_end(position + 1);
  return {{open_.page.memory(), position}, open_.window_page.memory()};
}

void PageTable::share(const PagePool& pool, const SharedSpan& span) {
  add_span({span.page, span.window_page}, span.begin, span.end, pool.window());
}

void PageTable::truncate(int length) {
  while (this->length() > length) {
    open_ = pages_.back();
    if (spans_.back().begin < length) {
      set_end(length);
    } else {
      spans_.pop_back();
      pages_.pop_back();
      if (!window_spans_.empty()) window_spans_.pop_back();
    }
  }
}

void PageTable::slide(int window) {
  const int start = window_start(length(), window);
  for (; slid_ < window_spans_.size() && window_spans_[slid_].end <= start; ++slid_) {
    window_spans_[slid_].page = {};
    pages_[slid_].window_page = {};
  }
}

PageTable PageTable::fork(int length) const {
  PageTable child;
  for (size_t i = 0; i < spans_.size() && spans_[i].begin < length; ++i) {
    child.add_span(pages_[i], spans_[i].begin, std::min(spans_[i].end, length),
                   !window_spans_.empty());
  }
  return child;
}

int PageTable::shared_length(const PageTable& other) const {
  int length = 0;
  for (size_t i = 0; i < std::min(spans_.size(), other.spans_.size()); ++i) {
    if (pages_[i].page != other.pages_[i].page) break;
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
    if (ended < tables.size()) children[i].open_ = std::move(tables[ended++].open_);
  }
  return children;
}

}  // namespace fg
