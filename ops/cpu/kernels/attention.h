// Attention straight from the cache's pages, for prompts and steps alike.
//
// A query's keys are cut into segments at fixed positions. Each segment gets a softmax of its own,
// and the segments are merged in order. So many queries can use a segment while it is in the
// processor's cache, and threads can share one long row, without changing a bit of the result.
#pragma once

#include "cpu/kernels/float_cache.h"
#include "cpu/kernels/int8_cache.h"

namespace fg::cpu::FG_ISA {

// Adds a later segment's sum. The one with the lower peak is scaled to the other's.
inline void merge(SoftmaxSum sum, SoftmaxSum later, int padded) {
  const bool rises = later.peak() > sum.peak();
  const SoftmaxSum low = rises ? sum : later, high = rises ? later : sum;
  const Vec factor = exp(splat((low.peak() - high.peak()) * sum.scale()));
  for (int c = 0; c < padded; c += kPanel) {
    store(sum.channels() + c, fma(load(low.channels() + c), factor, load(high.channels() + c)));
  }
  sum.total() = low.total() * first_lane(factor) + high.total();
  sum.peak() = high.peak();
}

// Adds the relative bias to the scores of keys [begin, end), and starts their sum.
inline void start_sum(const Attention& attention, const AttentionQuery& query, int begin, int end,
                      float* scores, SoftmaxSum sum) {
  const int count = end - begin, size = int(round_up(count, kPanel));
  for (int i = count; i < size; ++i) scores[i] = -kInfinity;
  float scale = query.scale;
  if (const float* table = attention.relative_bias.address) {
    const int reach = attention.relative_distance, own = query.row->position - begin;
    const float* bias = table + int64_t(query.head) * (2 * reach + 1) + reach;
    const int near = smaller(larger(own - reach, 0), count);
    const int far = larger(smaller(own + reach, count), 0);
    const float before = bias[-reach], after = bias[reach];
    for (int i = 0; i < near; ++i) scores[i] = scores[i] * scale + before;
    for (int i = near; i < far; ++i) scores[i] = scores[i] * scale + bias[i - own];
    for (int i = far; i < count; ++i) scores[i] = scores[i] * scale + after;
    scale = 1;
  }
  sum.peak() = maximum(scores, size);
  sum.scale() = scale;
  for (int c = 0; c < attention.cache.head_size; c += kPanel) store(sum.channels() + c, splat(0));
}

template <class Cache, int Height>
void attend_tile(const Attention& attention, const Tile<Height>& tile, SoftmaxSum* sums) {
  alignas(kLine) Scores scores[Height];
  // Scores past a query's end are ignored, so the whole tile scores as far as its longest.
  const Keys shared = tile.keys(tile.longest, tile.from, tile.shared);
  if (!shared.empty()) Cache::template score<Height>(tile.queries, shared, scores);
  for (int q = 0; q < Height; ++q) {
    const Keys own = tile.keys(q, tile.shared, tile.ends[q]);
    if (!own.empty()) Cache::template score<1>(tile.queries + q, own, scores + q);
    for (int i = 0, hidden = tile.hidden(q); i < hidden; ++i) scores[q][i] = -kInfinity;
    start_sum(attention, tile.queries[q], tile.begin, tile.ends[q], scores[q], sums[q]);
  }
  Cache::mix(tile, scores, sums);
}

// The token and the head of a task's query.
struct QueryPlace {
  FG_INLINE QueryPlace(const Attention& attention, const AttentionTask& task, int query) {
    const int sharing = attention.queries.width / attention.cache.head_size / attention.cache.heads;
    query += task.first_query;
    token = attention.tables.groups.address[task.group].first_row + query / sharing;
    head = task.key_head * sharing + query % sharing;
    row = attention.tables.rows.address + token;
    column = head * attention.cache.head_size;
  }
  FG_INLINE float* in(const Rows& rows) const {
    return rows.data.address + token * rows.stride + column;
  }

  int token, head, column;
  const AttentionRow* row;
};

template <class Cache>
void write_output(SoftmaxSum sum, const HeadLayout& head, float* out) {
  Cache::finish(sum.channels(), head);
  const Vec inverse = splat(1 / sum.total());
  for (int c = 0; c < head.size; c += kPanel) {
    store_some(out + c, load(sum.channels() + c) * inverse, 0, head.size - c);
  }
}

template <class Cache>
void attend(const Attention& attention, const AttentionTask& task, float* scratch) {
  const HeadLayout head(attention.cache, attention.layer, task.key_head);
  const int64_t stride = sum_floats(attention.cache);
  float* const spare_sums = scratch + task.queries * stride;
  auto* const rounded = reinterpret_cast<std::byte*>(spare_sums + Cache::kTile * stride);

  AttentionQuery queries[kMaxTaskQueries];
  int first_key = INT32_MAX, most_keys = 0;
  for (int q = 0; q < task.queries; ++q) {
    const QueryPlace place(attention, task, q);
    const PageSpan* spans = attention.tables.spans.address + place.row->first_span;
    queries[q] = {place.row,
                  spans,
                  place.head,
                  attention.first_key(*place.row),
                  place.in(attention.queries),
                  attention.scale,
                  0};
    Cache::prepare(queries[q], head, rounded + q * head.padded);
    first_key = smaller(first_key, queries[q].first_key);
    most_keys = larger(most_keys, place.row->keys);
  }

  const int shared_keys = attention.tables.groups.address[task.group].shared_keys;
  const int begin = larger(task.first_segment, first_key / kSegmentKeys);
  const int end = smaller(task.end_segment, int(divide_up(most_keys, kSegmentKeys)));
  for (int segment = begin; segment < end; ++segment) {
    float* const kept =
        task.segment_sums ? task.segment_sums + segment * task.queries * stride : scratch;
    for (int first = 0; first < task.queries; first += Cache::kTile) {
      with_constant<Cache::kTile>(task.queries - first, [&](auto height) {
        constexpr int kHeight = decltype(height)::value;
        const Tile<kHeight> tile(queries + first, head, segment * kSegmentKeys, shared_keys);
        if (tile.ends[tile.longest] == tile.begin) return;
        SoftmaxSum sums[kHeight];
        bool merges[kHeight];
        for (int q = 0; q < kHeight; ++q) {
          merges[q] = !task.segment_sums && segment != tile.queries[q].first_key / kSegmentKeys;
          sums[q] = {(merges[q] ? spare_sums : kept + first * stride) + q * stride};
        }
        attend_tile<Cache>(attention, tile, sums);
        for (int q = 0; q < kHeight; ++q) {
          if (!merges[q] || tile.ends[q] == tile.begin) continue;
          merge({kept + (first + q) * stride}, sums[q], head.padded);
        }
      });
    }
  }
  for (int q = 0; !task.segment_sums && q < task.queries; ++q) {
    write_output<Cache>({scratch + q * stride}, head,
                        QueryPlace(attention, task, q).in(attention.out));
  }
}

template <class Cache>
void merge_segments(const Attention& attention, const AttentionTask& task) {
  const HeadLayout head(attention.cache, attention.layer, task.key_head);
  const int64_t stride = sum_floats(attention.cache);
  for (int q = 0; q < task.queries; ++q) {
    const QueryPlace place(attention, task, q);
    const auto sum_of = [&](int segment) {
      return SoftmaxSum{task.segment_sums + (segment * task.queries + q) * stride};
    };
    int segment = attention.first_key(*place.row) / kSegmentKeys;
    const SoftmaxSum sum = sum_of(segment);
    while (++segment * kSegmentKeys < place.row->keys) merge(sum, sum_of(segment), head.padded);
    write_output<Cache>(sum, head, place.in(attention.out));
  }
}

template <class Cache>
void store_head(const Rows& keys_values, const CacheShape& cache, int layer, int key_head,
                const Slot* slots) {
  const HeadLayout head(cache, layer, key_head);
  alignas(kLine) float key[kMaxHeadSize], value[kMaxHeadSize];
  for (int64_t i = 0; i < keys_values.count; ++i) {
    const float* from = keys_values.data.address + i * keys_values.stride + key_head * head.size;
    pad_head(from, head, key);
    pad_head(from + cache.heads * head.size, head, value);
    Cache::store_head(key, value, head, slots[i].page, slots[i].position % kPageTokens);
  }
}

template <class Cache>
constexpr AttentionKernels attention_kernels() {
  static_assert(Cache::kTile <= kMaxAttentionTile);
  return {store_head<Cache>, attend<Cache>, merge_segments<Cache>};
}

}  // namespace fg::cpu::FG_ISA
