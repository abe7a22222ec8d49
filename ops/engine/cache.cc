#include "engine/cache.h"

#include <algorithm>

namespace fg {

Page PageSource::take() {
  auto page = std::make_unique<Buffer>(backend_.allocate(page_bytes()));
  ++pages_in_use_;
  return Page(page.release(), [this](const Buffer* buffer) {
    --pages_in_use_;
    delete buffer;
  });
}

Slot Track::append(PageSource& source) {
  const int position = length();
  if (!open_page_ || position % kPageTokens == 0) open_page_ = source.take();
  const Device<float> page = open_page_->as<float>();
  if (pages_.empty() || pages_.back() != open_page_) {
    pages_.push_back(open_page_);
    runs_.push_back({page, position, position});
  }
  ++runs_.back().end;
  return {page, position};
}

void Track::truncate(int length) {
  while (this->length() > length) {
    open_page_ = pages_.back();
    if (runs_.back().begin < length) {
      runs_.back().end = length;
    } else {
      runs_.pop_back();
      pages_.pop_back();
    }
  }
}

Track Track::fork(int length) const {
  Track child;
  for (size_t i = 0; i < runs_.size() && runs_[i].begin < length; ++i) {
    child.runs_.push_back({runs_[i].page, runs_[i].begin, std::min(runs_[i].end, length)});
    child.pages_.push_back(pages_[i]);
  }
  return child;
}

int Track::shared_length(const Track& other) const {
  int length = 0;
  for (size_t i = 0; i < std::min(runs_.size(), other.runs_.size()); ++i) {
    if (pages_[i] != other.pages_[i]) break;
    length = std::min(runs_[i].end, other.runs_[i].end);
    if (runs_[i].end != other.runs_[i].end) break;
  }
  return length;
}

std::vector<Track> Track::reorder(std::vector<Track> tracks, const std::vector<int>& parents) {
  // A parent's first child takes it over, and so goes on in the same run. Later children fork, and
  // write to the open pages of tracks that ended, whose remaining lanes nobody else will use.
  std::vector<int> heirs(tracks.size(), -1);
  for (int i = int(parents.size()); i-- > 0;) heirs[parents[i]] = i;
  std::vector<Track> children(parents.size());
  size_t ended = 0;
  for (int i = 0; i < int(parents.size()); ++i) {
    const int heir = heirs[parents[i]];
    if (heir == i) {
      children[i] = std::move(tracks[parents[i]]);
      continue;
    }
    children[i] = children[heir].fork(children[heir].length());
    while (ended < tracks.size() && heirs[ended] >= 0) ++ended;
    if (ended < tracks.size()) children[i].open_page_ = std::move(tracks[ended++].open_page_);
  }
  return children;
}

}  // namespace fg
