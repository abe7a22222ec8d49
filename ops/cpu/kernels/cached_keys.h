// What attention shares between the cache's precisions: the way through a sequence's pages, and the
// queries of a tile.
#pragma once

#include "cpu/kernels/math.h"

namespace fg::cpu::FG_ISA {

// Where one key head lies in every page, in bytes from the page's start.
struct HeadLayout {
  FG_INLINE HeadLayout(const CacheShape& cache, int layer, int head)
      : size(cache.head_size),
        padded(int(cache.padded_head())),
        keys((int64_t(layer) * cache.heads + head) * cache.head_bytes()),
        values(keys + cache.key_bytes()),
        scales(values + cache.key_bytes()) {}

  int size, padded;
  int64_t keys, values, scales;  // the keys' scales come first, and then the values'
};

FG_INLINE std::byte* bytes_of(Device<float> page, int64_t offset) {
  return reinterpret_cast<std::byte*>(page.address) + offset;
}

FG_INLINE float* floats_of(Device<float> page, int64_t offset) {
  return page.address + offset / sizeof(float);
}

// One query head of one token.
struct AttentionQuery {
  const AttentionRow* row;
  const PageSpan* spans;  // from position 0
  int head;
  int first_key;
  const void* channels;  // floats, or for an int8 cache bytes
  float scale;           // of its scores
  int32_t start;         // for an int8 cache, the initial sum that cancels the keys' offset
};

// Positions [begin, end) of a query's sequence, within one segment.
struct Keys {
  FG_INLINE Keys(const AttentionQuery& query, const HeadLayout& head, int begin, int end)
      : head(head), spans(query.spans), span_count(query.row->spans), begin(begin), end(end) {}

  FG_INLINE bool empty() const { return begin >= end; }

  FG_INLINE const PageSpan* span_of(int position) const {
    const PageSpan* span = spans + position / kPageTokens;  // no span is longer than a page
    while (span->end <= position) ++span;
    return span;
  }

  // The page `distance` spans on, or the sequence's last one.
  FG_INLINE Device<float> page_after(const PageSpan* span, int distance) const {
    return spans[smaller(int(span - spans) + distance, span_count - 1)].page;
  }

  // Stores the lanes of a page that the span has in this range, in an array over the segment.
  FG_INLINE void store_lanes(const PageSpan& span, Vec lanes, float* segment) const {
    const int base = span.begin / kPageTokens * kPageTokens;
    store_some(segment + base % kSegmentKeys, lanes, larger(span.begin, begin) - base,
               smaller(span.end, end) - base);
  }

  const HeadLayout& head;
  const PageSpan* spans;
  int span_count, begin, end;
};

// An odd number of cache lines per row keeps the rows out of each other's cache sets.
using Scores = float[kSegmentKeys + kPanel];

// A few queries and one segment of their keys.
template <int Height>
struct Tile {
  FG_INLINE Tile(const AttentionQuery* queries, const HeadLayout& head, int begin, int shared_keys)
      : queries(queries), head(head), begin(begin), from(begin + kSegmentKeys) {
    for (int q = 0; q < Height; ++q) {
      ends[q] = larger(begin, smaller(queries[q].row->keys, begin + kSegmentKeys));
      if (queries[q].first_key >= ends[q]) ends[q] = begin;
      from = smaller(from, larger(begin, queries[q].first_key / kKeyBlock * kKeyBlock));
      if (ends[q] < ends[shortest]) shortest = q;
      if (ends[q] > ends[longest]) longest = q;
    }
    same_pages = queries[0].spans == queries[Height - 1].spans;
    shared = same_pages ? ends[longest] : larger(from, smaller(shared_keys, ends[longest]));
  }

  FG_INLINE Keys keys(int q, int first, int end) const { return {queries[q], head, first, end}; }

  // How many of the segment's first keys are hidden from a query.
  FG_INLINE int hidden(int q) const { return smaller(queries[q].first_key, ends[q]) - begin; }

  // Copies the scales of a query's values to an array over the segment. Those of hidden keys are
  // zero. Call it for the queries in order: if they have the same pages, they use the first one's
  // copy, and each hides at least as many keys as the one before.
  FG_INLINE void read_value_scales(int q, float* scales) const {
    const int reader = same_pages ? longest : q;
    const Keys all = keys(reader, from, ends[reader]);
    if (!(same_pages && q > 0) && !all.empty()) {
      for (const PageSpan* span = all.span_of(from);; ++span) {
        all.store_lanes(*span, load(floats_of(span->page, head.scales) + kPageTokens), scales);
        if (span->end >= all.end) break;
      }
    }
    for (int i = 0, count = hidden(q); i < count; ++i) scales[i] = 0;
  }

  const AttentionQuery* queries;
  const HeadLayout& head;
  int begin, ends[Height];
  int from;  // the first key that is read; the pages of earlier ones may be gone
  int shortest = 0, longest = 0;
  bool same_pages;
  int shared;  // the keys before this position lie in the same pages for all queries
};

// A view of one query's softmax over some keys: the sum of their values, each with the weight
// exp((score - peak) * scale), and the total of those weights. It takes sum_floats() floats.
struct SoftmaxSum {
  FG_INLINE float& peak() const { return floats[0]; }
  FG_INLINE float& scale() const { return floats[1]; }
  FG_INLINE float& total() const { return floats[2]; }
  FG_INLINE float* channels() const { return floats + kPanel; }
  float* floats;
};

FG_INLINE void pad_head(const float* channels, const HeadLayout& head, float* padded) {
  for (int c = 0; c < head.size; c += kPanel) {
    store(padded + c, load_some(channels + c, head.size - c));
  }
}

// The largest magnitude among `size` values. It is NaN if any of them is not finite.
FG_INLINE float largest_magnitude(const float* values, int size) {
  Vec largest = splat(1e-30f), zeros = splat(0);
  for (int i = 0; i < size; i += kPanel) {
    const Vec x = load(values + i);
    largest = max(largest, max(splat(0) - x, x));
    zeros = fma(x, splat(0), zeros);
  }
  return max_lanes(largest) + sum_lanes(zeros);
}

}  // namespace fg::cpu::FG_ISA
