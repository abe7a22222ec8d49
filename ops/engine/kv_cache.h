// The paged cache of keys and values. Pages are reference-counted, so beams, samples and cached
// prefixes share them and nothing is copied.
//
// Layers with a sliding window have pages of their own, which a sequence lets go of once they lie
// behind its window.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace fg {

// What the model is given at one position. In a model with two sets of rotary frequencies, `type`
// is the set.
struct TokenInput {
  int32_t token, position, type, role;
};

struct PageContents {
  Buffer buffer;
  int64_t bytes;
  std::atomic<int64_t>& bytes_in_tables;  // its pool's count
  TokenInput inputs[kPageTokens] = {};    // what each lane was computed from
  int table_references = 0;
  int cached_spans = 0;  // how many of the prefix cache's spans lie in it
};

// A page table's reference to a page. The prefix cache holds the contents without one, so the pool
// can tell how much memory running requests use.
class Page {
 public:
  Page(std::shared_ptr<PageContents> contents = nullptr) : contents_(std::move(contents)) {
    if (contents_ && contents_->table_references++ == 0) {
      contents_->bytes_in_tables += contents_->bytes;
    }
  }
  Page(const Page& other) : Page(other.contents_) {}
  Page(Page&&) = default;
  Page& operator=(Page other) noexcept {
    contents_.swap(other.contents_);
    return *this;
  }
  ~Page() {
    if (contents_ && --contents_->table_references == 0) {
      contents_->bytes_in_tables -= contents_->bytes;
    }
  }

  const std::shared_ptr<PageContents>& contents() const { return contents_; }
  Device<float> memory() const {
    return contents_ ? contents_->buffer.as<float>() : Device<float>();
  }
  bool operator!=(const Page& other) const { return contents_ != other.contents_; }

 private:
  std::shared_ptr<PageContents> contents_;
};

// A PageSpan that keeps its pages alive. That of the windowed layers may be null.
struct SharedSpan {
  std::shared_ptr<PageContents> page, window_page;
  int begin, end;
};

// Where a token's keys and values go, with the page of the windowed layers if there are any.
struct TokenSlot : Slot {
  Device<float> window_page;
};

// The first position whose windowed page is still read once a sequence has this length.
inline int window_start(int length, int window) {
  return window ? std::max(length + 1 - window, 0) / kKeyBlock * kKeyBlock : 0;
}

class PagePool {
 public:
  PagePool(Backend& backend, CacheShape shape, CacheShape window_shape = {}, int window = 0)
      : backend_(backend),
        page_bytes_(shape.page_bytes()),
        window_page_bytes_(window_shape.page_bytes()),
        window_(window) {}

  // A page takes no memory if all layers are windowed, but still records its tokens.
  Page take() { return take(page_bytes_); }
  Page take_windowed() { return window_ ? take(window_page_bytes_) : Page(); }

  int window() const { return window_; }
  int64_t page_bytes() const { return page_bytes_; }
  int64_t window_page_bytes() const { return window_page_bytes_; }
  // Of all pages, and of those that page tables hold.
  int64_t bytes_in_use() const { return bytes_in_use_; }
  int64_t bytes_in_tables() const { return bytes_in_tables_; }

 private:
  Page take(int64_t bytes);

  Backend& backend_;
  const int64_t page_bytes_, window_page_bytes_;
  const int window_;
  std::atomic<int64_t> bytes_in_use_ = 0, bytes_in_tables_ = 0;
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
  // The same spans in the windowed layers' pages, which are null behind the window. It is empty if
  // the model has no such layers.
  const std::vector<PageSpan>& window_spans() const { return window_spans_; }

  SharedSpan shared_span(size_t i) const {
    return {pages_[i].page.contents(), pages_[i].window_page.contents(), spans_[i].begin,
            spans_[i].end};
  }

  TokenSlot append(PagePool& pool, const TokenInput& input = {});
  // Appends positions that another table has written. This one must not have written any yet.
  void share(const PagePool& pool, const SharedSpan& span);

  // Forgets the positions from `length` on, which this table itself appended.
  void truncate(int length);

  // Lets go of the windowed pages that no later token reads. It cannot be truncated afterwards to
  // less than its present length.
  void slide(int window);

  // Returns a table that shares the first `length` positions, and will write to pages of its own.
  PageTable fork(int length) const;

  // How many leading positions lie in the same pages.
  int shared_length(const PageTable& other) const;

  // Row i of the result continues tables[parents[i]]. All tables have the same length.
  static std::vector<PageTable> reorder(std::vector<PageTable> tables,
                                        const std::vector<int>& parents);

 private:
  struct Pages {
    Page page, window_page;
  };

  void add_span(const Pages& pages, int begin, int end, bool windowed);
  void set_end(int end);

  std::vector<PageSpan> spans_, window_spans_;
  std::vector<Pages> pages_;  // one per span, which keeps it alive
  Pages open_;                // only this table writes to their lanes from length() on
  size_t slid_ = 0;           // how many spans slide() has passed
};

}  // namespace fg
