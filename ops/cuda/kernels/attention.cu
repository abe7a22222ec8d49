// Attention over the paged cache. A block takes one head of one row, or of a tile of rows that
// read the same keys, and walks the keys in rounds with a running softmax.

#include "cuda/kernels/block.cuh"

namespace fg::cuda {
namespace {

constexpr int kWarps = 8, kThreads = kWarps * kWarp;
// A tile's sums fill a thread's registers, and its queries the shared memory.
constexpr int kTile = 16, kMaxTiledHead = 256;

template <int Height>
struct Round {
  float4 queries[Height][(Height == 1 ? kMaxHeadSize : kMaxTiledHead) / 4];
  float4 mixed[kThreads];
  float weights[kThreads][Height];
  const float4* values[kThreads];
  AttentionRow rows[Height];
  float scratch[kWarps * Height];
};

// Returns channel c of a head, rotated by the row's angles if there are any. Padding is zero.
FG_DEVICE float channel(const float* head, int size, const Rows& angles, int row, int c) {
  if (c >= size) return 0;
  if (c >= angles.width) return head[c];
  const int half = angles.width / 2, j = c % half;
  const float cosine = row_of(angles, row)[j], sine = row_of(angles, row)[half + j];
  return c < half ? head[c] * cosine - head[c + half] * sine
                  : head[c] * cosine + head[c - half] * sine;
}

FG_DEVICE void store_head(const Storing& storing, const Rows& angles, int row, int head) {
  const CacheView& cache = storing.cache;
  const Slot slot = storing.slots[row];
  const int lane = slot.position % kPageTokens, size = cache.head_size;
  float* keys = slot.page.address + cache.offset + int64_t(head) * cache.head_floats;
  float* value = keys + (kPageTokens + lane) * cache.padded_head;
  const float* from = row_of(storing.keys_values, row) + head * size;
  for (int c = thread_index(); c < cache.padded_head; c += int(blockDim.x)) {
    keys[(c / 4 * kPageTokens + lane) * 4 + c % 4] = channel(from, size, angles, row, c);
    value[c] = c < size ? from[cache.heads * size + c] : 0;
  }
}

__global__ void store_kernel(const Storing storing) {
  store_head(storing, Rows{{nullptr}, 0, 0, 0}, int(blockIdx.x), int(blockIdx.y));
}

// Finds a position's page. Spans are whole pages until beams split them, so the first guess is
// usually right.
FG_DEVICE const float* page_of(const PageSpan* spans, int count, int position) {
  int low = position / kPageTokens;
  if (spans[low].end <= position) {
    for (int high = count - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (spans[middle].end <= position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
  }
  return spans[low].page.address;
}

FG_DEVICE bool fills_tile(const Attending& attending, int row) {
  const int top = row / kTile * kTile, last = top + kTile - 1;
  return last < attending.queries.count &&
         attending.rows[top].first_span == attending.rows[last].first_span;
}

// As Attention::first_key.
FG_DEVICE int first_key(const Attending& attending, const AttentionRow& row) {
  return attending.window > 0 ? max(row.keys - attending.window, 0) : attending.hidden_keys;
}

FG_DEVICE float dot(const float4& a, const float4& b, float sum) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

FG_DEVICE float4 scaled(const float4& a, float factor, const float4& plus) {
  return {fmaf(a.x, factor, plus.x), fmaf(a.y, factor, plus.y), fmaf(a.z, factor, plus.z),
          fmaf(a.w, factor, plus.w)};
}

template <int Height>
__global__ void __launch_bounds__(kThreads, 1) attend_kernel(const Attending attending) {
  const int top = int(blockIdx.x) * Height, head = int(blockIdx.y), thread = thread_index();
  if (attending.tiled && fills_tile(attending, top) != (Height == kTile)) return;
  Round<Height>& round = shared<Round<Height>>();
  const CacheView& cache = attending.fresh.cache;
  const int size = cache.head_size, padded = cache.padded_head, quads = padded / 4;
  const int key_head = head / attending.queries_per_key, reach = attending.relative_distance;
  const int64_t offset = cache.offset + int64_t(key_head) * cache.head_floats;

  // The heads of a group all write the same key and value, so that none waits for another.
  if (attending.fresh.slots) store_head(attending.fresh, attending.angles, top, key_head);
  for (int i = thread; i < Height * padded; i += kThreads) {
    const int r = i / padded, c = i % padded;
    const float* query = row_of(attending.queries, top + r) + head * size;
    reinterpret_cast<float*>(round.queries[r])[c] =
        channel(query, size, attending.angles, top + r, c);
  }
  if (thread < Height) round.rows[thread] = attending.rows[top + thread];
  __syncthreads();

  // A thread scores one key of a round, and then mixes four channels of every `slices`-th value.
  const int slices = kThreads / quads, slice = thread / quads;
  int keys = 0;
  float peaks[Height], totals[Height] = {};
  float4 mixed[Height] = {};
  FG_UNROLL for (int r = 0; r < Height; ++r) {
    keys = max(keys, round.rows[r].keys);
    peaks[r] = -INFINITY;
  }
  // A tile's rows follow each other, so each of them sees a key in the first round.
  for (int first = first_key(attending, round.rows[0]); first < keys; first += kThreads) {
    const int position = first + thread, lane = position % kPageTokens;
    float scores[Height] = {}, raised[Height];
    if (position < keys) {
      const AttentionRow& row = round.rows[0];
      const auto* page = reinterpret_cast<const float4*>(
          page_of(attending.spans + row.first_span, row.spans, position) + offset);
      round.values[thread] = page + (kPageTokens + lane) * quads;
      for (int q = 0; q < quads; q += 4) {
        FG_UNROLL for (int n = 0; n < 4; ++n) {
          const float4 key = page[(q + n) * kPageTokens + lane];
          FG_UNROLL for (int r = 0; r < Height; ++r) {
            scores[r] = dot(key, round.queries[r][q + n], scores[r]);
          }
        }
      }
    }
    FG_UNROLL for (int r = 0; r < Height; ++r) {
      scores[r] *= attending.scale;
      if (attending.relative_bias) {
        const int distance = max(-reach, min(position - round.rows[r].position, reach));
        scores[r] += attending.relative_bias[int64_t(head) * (2 * reach + 1) + reach + distance];
      }
      if (position >= round.rows[r].keys || position < first_key(attending, round.rows[r])) {
        scores[r] = -INFINITY;
      }
      raised[r] = fmaxf(peaks[r], scores[r]);
    }
    reduce_each<kWarps>(raised, Largest(), round.scratch);
    FG_UNROLL for (int r = 0; r < Height; ++r) {
      const float fade = expf(peaks[r] - raised[r]), weight = expf(scores[r] - raised[r]);
      peaks[r] = raised[r];
      totals[r] = fmaf(totals[r], fade, weight);
      mixed[r] = scaled(mixed[r], fade, {0, 0, 0, 0});
      round.weights[thread][r] = weight;
    }
    __syncthreads();
    const int count = slice < slices ? min(kThreads, keys - first) : 0;
    for (int k = slice; k < count; k += slices) {
      const float4 value = round.values[k][thread % quads];
      FG_UNROLL for (int r = 0; r < Height; ++r) {
        mixed[r] = scaled(value, round.weights[k][r], mixed[r]);
      }
    }
    if (first + kThreads < keys) __syncthreads();
  }

  reduce_each<kWarps>(totals, Sum(), round.scratch);
  FG_UNROLL for (int r = 0; r < Height; ++r) {
    if (r > 0) __syncthreads();
    round.mixed[thread] = mixed[r];
    __syncthreads();
    for (int c = thread; c < size; c += kThreads) {
      float sum = 0;
      for (int s = 0; s < slices; ++s) sum += reinterpret_cast<float*>(round.mixed)[s * padded + c];
      row_of(attending.out, top + r)[head * size + c] = sum / totals[r];
    }
  }
}

}  // namespace

void store(Queue& queue, const Storing& storing) {
  queue.launch(store_kernel,
               {uint32_t(storing.keys_values.count), uint32_t(storing.cache.heads), 2 * kWarp, 0},
               storing);
}

void attend(Queue& queue, Attending attending, int most_readers) {
  const CacheView& cache = attending.fresh.cache;
  const uint32_t rows = attending.queries.count, heads = cache.heads * attending.queries_per_key;
  // With fewer rows, such as beams, a block per row is faster, and the blocks share the keys
  // through the GPU's cache.
  attending.tiled = most_readers >= 2 * kTile && cache.padded_head <= kMaxTiledHead;
  if (attending.tiled) {
    queue.launch(attend_kernel<kTile>, {rows / kTile, heads, kThreads, sizeof(Round<kTile>)},
                 attending);
  }
  queue.launch(attend_kernel<1>, {rows, heads, kThreads, sizeof(Round<1>)}, attending);
}

}  // namespace fg::cuda
