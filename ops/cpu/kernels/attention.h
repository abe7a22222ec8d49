// Attention straight from the cache's pages, for prompts and steps alike.
//
// In a page, a head's keys are stored as [channel][position], so that a score is one chain of
// multiply-adds over the channels; its values follow as [position][channel], so that an output is
// one chain over the positions. Queries that read the same pages run their chains side by side.
#pragma once

#include "cpu/kernels/math.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu::FG_ISA {

constexpr int kAttentionTile =
    kAccumulators < kMaxAttentionTile ? kAccumulators : kMaxAttentionTile;

// Positions [begin, end) of one sequence and key head.
struct Keys {
  const PageSpan* spans;  // from position 0
  int begin, end;
  int64_t head_offset;
  int head_size, padded_head;

  FG_INLINE const PageSpan* first_span() const {
    const PageSpan* span = spans + begin / kPageTokens;  // no span is longer than a page
    while (span->end <= begin) ++span;
    return span;
  }
};

template <int Height>
void score_keys(const float* const* queries, const Keys& keys, float* scores, int64_t stride) {
  constexpr int kWidth = tile_width(Height);
  const int64_t value_bytes = kPageTokens * keys.padded_head * sizeof(float);
  if (keys.begin >= keys.end) return;
  const PageSpan* span = keys.first_span();
  const PageSpan* last = keys.spans + (keys.end - 1) / kPageTokens;
  while (last->end < keys.end) ++last;
  for (; span <= last; span += kWidth) {
    const int left = int(last - span);
    const float* pages[kWidth];
    uintptr_t next_pages[kWidth];
    Vec sums[Height][kWidth];
    FG_UNROLL for (int p = 0; p < kWidth; ++p) {
      pages[p] = span[smaller(p, left)].page.address + keys.head_offset;
      next_pages[p] = reinterpret_cast<uintptr_t>(span[smaller(p + kWidth, left)].page.address +
                                                  keys.head_offset);
      FG_UNROLL for (int q = 0; q < Height; ++q) sums[q][p] = splat(0);
    }
    for (int64_t c = 0; c < keys.head_size; ++c) {
      Vec channel[kWidth];
      FG_UNROLL for (int p = 0; p < kWidth; ++p) {
        channel[p] = load(pages[p] + c * kPageTokens);
        // Pages are not contiguous, so the hardware prefetcher would start on each too late.
        prefetch(reinterpret_cast<uintptr_t>(pages[p] + c * kPageTokens) + value_bytes);
        prefetch(next_pages[p] + c * kPageTokens * sizeof(float));
      }
      FG_UNROLL for (int q = 0; q < Height; ++q) {
        const Vec x = splat(queries[q][c]);
        FG_UNROLL for (int p = 0; p < kWidth; ++p) sums[q][p] = fma(x, channel[p], sums[q][p]);
      }
    }
    FG_UNROLL for (int p = 0; p < kWidth; ++p) {
      if (p > left) break;
      const int base = span[p].begin / kPageTokens * kPageTokens;
      const int begin = larger(span[p].begin, keys.begin) - base;
      const int end = smaller(span[p].end, keys.end) - base;
      FG_UNROLL for (int q = 0; q < Height; ++q) {
        store_some(scores + q * stride + base, sums[q][p], begin, end);
      }
    }
  }
}

// Continues channels [channel, +Width * 16) of each query's weighted sum.
template <int Height, int Width>
void mix_channels(const float* weights, int64_t stride, const Keys& keys, int channel,
                  float (*mixed)[kMaxHeadSize]) {
  Vec sums[Height][Width];
  FG_UNROLL for (int q = 0; q < Height; ++q) {
    FG_UNROLL for (int p = 0; p < Width; ++p) sums[q][p] = load(mixed[q] + channel + p * kPanel);
  }
  const int64_t padded_head = keys.padded_head;
  int position = keys.begin;
  for (const PageSpan* span = keys.first_span(); position < keys.end; ++span) {
    const float* value = span->page.address + keys.head_offset +
                         (kPageTokens + position % kPageTokens) * padded_head + channel;
    for (const int end = smaller(span->end, keys.end); position < end; ++position) {
      Vec parts[Width];
      FG_UNROLL for (int p = 0; p < Width; ++p) parts[p] = load(value + p * kPanel);
      FG_UNROLL for (int q = 0; q < Height; ++q) {
        const Vec weight = splat(weights[q * stride + position]);
        FG_UNROLL for (int p = 0; p < Width; ++p) sums[q][p] = fma(weight, parts[p], sums[q][p]);
      }
      value += padded_head;
    }
  }
  FG_UNROLL for (int q = 0; q < Height; ++q) {
    FG_UNROLL for (int p = 0; p < Width; ++p) store(mixed[q] + channel + p * kPanel, sums[q][p]);
  }
}

template <int Height>
void mix_values(const float* weights, int64_t stride, const Keys& keys,
                float (*mixed)[kMaxHeadSize]) {
  constexpr int kWidth = tile_width(Height);
  if (keys.begin >= keys.end) return;
  int channel = 0;
  for (; channel + kWidth * kPanel <= keys.padded_head; channel += kWidth * kPanel) {
    mix_channels<Height, kWidth>(weights, stride, keys, channel, mixed);
  }
  for (; channel < keys.padded_head; channel += kPanel) {
    mix_channels<Height, 1>(weights, stride, keys, channel, mixed);
  }
}

// Turns one query's scores into weights that are not yet normalised, and returns their sum.
inline float weigh(const Attention& attention, const AttentionRow& row, int head, float* scores) {
  const int size = int(round_up(row.keys, kPanel));
  for (int i = row.keys; i < size; ++i) scores[i] = -kInfinity;
  float scale = attention.scale;
  if (const float* table = attention.relative_bias.address) {
    const int reach = attention.relative_distance;
    const float* bias = table + int64_t(head) * (2 * reach + 1) + reach;
    const int near = larger(row.position - reach, 0), far = smaller(row.position + reach, row.keys);
    const float before = bias[-reach], after = bias[reach];
    const int position = row.position, keys = row.keys;
    for (int i = 0; i < near; ++i) scores[i] = scores[i] * scale + before;
    for (int i = near; i < far; ++i) scores[i] = scores[i] * scale + bias[i - position];
    for (int i = far; i < keys; ++i) scores[i] = scores[i] * scale + after;
    scale = 1;
  }
  return sum_exp(scores, size, maximum(scores, size), scale, scores);
}

template <int Height>
void attend_tile(const Attention& attention, const AttentionTask& task, int first_query,
                 float* scores, int64_t stride) {
  const CacheShape& cache = attention.cache;
  const AttentionGroup& group = attention.tables.groups.address[task.group];
  const int sharing = attention.queries.width / cache.head_size / cache.heads;
  const int padded_head = int(cache.padded_head());
  const int64_t head_offset =
      (int64_t(attention.layer) * cache.heads + task.key_head) * cache.head_floats();

  int tokens[Height], heads[Height];
  const AttentionRow* rows[Height];
  const float* queries[Height];
  int shortest = 0, longest = 0;
  for (int q = 0; q < Height; ++q) {
    tokens[q] = group.first_row + (first_query + q) / sharing;
    heads[q] = task.key_head * sharing + (first_query + q) % sharing;
    rows[q] = attention.tables.rows.address + tokens[q];
    queries[q] = attention.queries.data.address + tokens[q] * attention.queries.stride +
                 heads[q] * cache.head_size;
    if (rows[q]->keys < rows[shortest]->keys) shortest = q;
    if (rows[q]->keys > rows[longest]->keys) longest = q;
  }
  const auto keys = [&](int q, int begin, int end) {
    const PageSpan* spans = attention.tables.spans.address + rows[q]->first_span;
    return Keys{spans, begin, end, head_offset, cache.head_size, padded_head};
  };
  const int shared = tokens[0] == tokens[Height - 1] ? rows[0]->keys : group.shared_keys;

  // Scores past a row's end are ignored, so the whole tile scores as far as its longest row.
  const int scored = smaller(shared, rows[longest]->keys);
  score_keys<Height>(queries, keys(longest, 0, scored), scores, stride);
  float totals[Height];
  alignas(64) float mixed[Height][kMaxHeadSize];
  for (int q = 0; q < Height; ++q) {
    score_keys<1>(queries + q, keys(q, scored, rows[q]->keys), scores + q * stride, stride);
    totals[q] = weigh(attention, *rows[q], heads[q], scores + q * stride);
    for (int c = 0; c < padded_head; c += kPanel) store(mixed[q] + c, splat(0));
  }

  const int together = smaller(shared, rows[shortest]->keys);
  mix_values<Height>(scores, stride, keys(shortest, 0, together), mixed);
  for (int q = 0; q < Height; ++q) {
    mix_values<1>(scores + q * stride, stride, keys(q, together, rows[q]->keys), mixed + q);
    float* out =
        attention.out.data.address + tokens[q] * attention.out.stride + heads[q] * cache.head_size;
    const Vec inverse = splat(1 / totals[q]);
    for (int c = 0; c < cache.head_size; c += kPanel) {
      store_some(out + c, load(mixed[q] + c) * inverse, 0, cache.head_size - c);
    }
  }
}

inline void attend(const Attention& attention, const AttentionTask& task, float* scores,
                   int64_t stride) {
  for (int done = 0; done < task.queries; done += kAttentionTile) {
    with_constant<kAttentionTile>(task.queries - done, [&](auto height) {
      attend_tile<decltype(height)::value>(attention, task, task.first_query + done, scores,
                                           stride);
    });
  }
}

}  // namespace fg::cpu::FG_ISA
