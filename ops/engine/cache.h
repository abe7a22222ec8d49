// The keys and values of sequences, in counted pages that are written once and never copied.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace fg {

using Page = std::shared_ptr<const Buffer>;

class PageSource {
 public:
  PageSource(Backend& backend, CacheShape shape) : backend_(backend), shape_(shape) {}

  Page take();
  int64_t page_bytes() const { return shape_.page_floats() * sizeof(float); }
  int64_t bytes_in_use() const { return pages_in_use_ * page_bytes(); }

 private:
  Backend& backend_;
  CacheShape shape_;
  std::atomic<int64_t> pages_in_use_ = 0;
};

// Where one sequence's positions lie. Sequences share what they have in common by sharing runs.
class Track {
 public:
  int length() const { return runs_.empty() ? 0 : runs_.back().end; }
  const std::vector<Run>& runs() const { return runs_; }

  Slot append(PageSource& source);

  // Forgets the positions from `length` on, which this track itself appended.
  void truncate(int length);

  // A track that shares the first `length` positions, and will write to pages of its own.
  Track fork(int length) const;

  // How many leading positions lie in the same pages.
  int shared_length(const Track& other) const;

  // Row i of the result continues tracks[parents[i]]. All tracks have the same length.
  static std::vector<Track> reorder(std::vector<Track> tracks, const std::vector<int>& parents);

 private:
  std::vector<Run> runs_;
  std::vector<Page> pages_;  // one per run, which keeps it alive
  Page open_page_;           // only this track writes to its lanes from length() on
};

}  // namespace fg
