// The paged cache of keys and values. Pages are reference-counted, so beams, samples and cached
// prefixes share them and nothing is copied.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace fg {

// What the model is given at one position.
struct TokenInput {
  int32_t token, position, type, role;
};

struct PageContents {
  Buffer buffer;
  std::atomic<int64_t>& pages_in_tables;  // its pool's count
  TokenInput inputs[kPageTokens] = {};    // what each lane was computed from
  int table_references = 0;
  int cached_spans = 0;  // how many of the prefix cache's spans lie in it
};

// A page table's reference to a page. The prefix cache holds the contents without one, so the pool
// can tell how many pages running requests use.
class Page {
 public:
  Page(std::shared_ptr<PageContents> contents = nullptr) : contents_(std::move(contents)) {
    if (contents_ && contents_->table_references++ == 0) ++contents_->pages_in_tables;
  }
  Page(const Page& other) : Page(other.contents_) {}
  Page(Page&&) = default;
  Page& operator=(Page other) noexcept {
    contents_.swap(other.contents_);
    return *this;
  }
  ~Page() {
    if (contents_ && --contents_->table_references == 0) --contents_->pages_in_tables;
  }

  const std::shared_ptr<PageContents>& contents() const { return contents_; }
  bool operator!=(const Page& other) const { return contents_ != other.contents_; }

 private:
  std::shared_ptr<PageContents> contents_;
};

// A PageSpan that keeps its page alive.
struct SharedSpan {
  std::shared_ptr<PageContents> page;
  int begin, end;
};

class PagePool {
 public:
  PagePool(Backend& backend, CacheShape shape) : backend_(backend), shape_(shape) {}

  Page take();
  int64_t page_bytes() const { return shape_.page_bytes(); }
  // Of all pages, and of those that page tables hold.
  int64_t bytes_in_use() const { return pages_in_use_ * page_bytes(); }
  int64_t bytes_in_tables() const { return pages_in_tables_ * page_bytes(); }

 private:
  Backend& backend_;
  CacheShape shape_;
  std::atomic<int64_t> pages_in_use_ = 0, pages_in_tables_ = 0;
};

struct KvCache {
  PagePool decoder;  // self-attention and cross-attention, for all layers
  PagePool encoder;  // one layer, which each of the encoder's layers reuses
};

// Maps one sequence's positions to pages. Sequences with a common prefix share its spans.
class PageTable {
 public:
  int length() const { return spans_.empty() ? 0 : spans_.back().end; }
  const std::vector<PageSpan>& spans() const { return spans_; }

  SharedSpan shared_span(size_t i) const {
    return {pages_[i].contents(), spans_[i].begin, spans_[i].end};
  }

  Slot append(PagePool& pool, const TokenInput& input = {});
  // Appends positions that another table has written. This one must not have written any yet.
  void share(const SharedSpan& span);

  // Forgets the positions from `length` on, which this table itself appended.
  void truncate(int length);

  // Returns a table that shares the first `length` positions, and will write to pages of its own.
  PageTable fork(int length) const;

  // How many leading positions lie in the same pages.
  int shared_length(const PageTable& other) const;

  // Row i of the result continues tables[parents[i]]. All tables have the same length.
  static std::vector<PageTable> reorder(std::vector<PageTable> tables,
                                        const std::vector<int>& parents);

 private:
  std::vector<PageSpan> spans_;
  std::vector<Page> pages_;  // one per span, which keeps it alive
  Page open_page_;           // only this table writes to its lanes from length() on
};

}  // namespace fg
