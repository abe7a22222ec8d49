#include "cpu/attender.h"

#include <algorithm>

#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// With fewer tasks for each thread than this, threads would wait for each other.
constexpr int kTasksPerThread = 4;
// A multiple of every tile's height.
constexpr int kQueryUnit = 12;
// Rows per task that stores keys and values. Fewer would not repay another thread.
constexpr int kStoredRows = 128;

}  // namespace

void Attender::store(const Rows& keys_values, const CacheShape& cache, int layer,
                     const Slot* slots) {
  const AttentionKernels& kernels = kernels_.attention[int(cache.precision)];
  const int64_t parts = divide_up(keys_values.count, kStoredRows);
  parallel_for(scratch_.threads(), cache.heads * parts, [&](int64_t task, int) {
    const int first = int(task % parts) * kStoredRows;
    const Rows rows = keys_values.rows(first, std::min(kStoredRows, keys_values.count - first));
    kernels.store_head(rows, cache, layer, int(task / parts), slots + first);
  });
}

void Attender::list_tasks(const Attention& attention) {
  const AttentionTables& tables = attention.tables;
  const int heads = attention.queries.width / attention.cache.head_size;
  const int sharing = heads / attention.cache.heads;
  // The more queries a task has, the more often it reuses the keys that it has fetched.
  const int64_t share =
      int64_t(attention.queries.count) * heads / (2 * kTasksPerThread * scratch_.threads());
  const int size =
      int(std::clamp<int64_t>(round_up(share, kQueryUnit), 4 * kQueryUnit, kMaxTaskQueries));
  tasks_.clear();
  // Tasks are ordered by head, as in store(), so that a thread reads the lines that it has just
  // written.
  for (int head = 0; head < attention.cache.heads; ++head) {
    for (int group = 0; group < tables.group_count; ++group) {
      const int queries = tables.groups.address[group].rows * sharing;
      for (int first = 0; first < queries; first += size) {
        tasks_.push_back({group, head, first, std::min(size, queries - first)});
      }
    }
  }
  scratch_.reserve(attention_scratch_floats(attention.cache, size));
}

void Attender::attend(const Attention& attention) {
  list_tasks(attention);
  int first_key = INT32_MAX, keys = 0;
  for (int i = 0; i < attention.queries.count; ++i) {
    const AttentionRow& row = attention.tables.rows.address[i];
    first_key = std::min(first_key, attention.first_key(row));
    keys = std::max(keys, row.keys);
  }
  const int threads = scratch_.threads(), tasks = int(tasks_.size());
  const int begin = first_key / kSegmentKeys, end = int(divide_up(keys, kSegmentKeys));
  if (threads > 1 && tasks < kTasksPerThread * threads && end - begin > 2) {
    return attend_by_segments(attention, begin, end);
  }
  const AttentionKernels& kernels = kernels_.attention[int(attention.cache.precision)];
  parallel_for(threads, tasks, [&](int64_t task, int thread) {
    kernels.attend(attention, tasks_[task], scratch_[thread]);
  });
}

void Attender::attend_by_segments(const Attention& attention, int begin, int end) {
  int64_t queries = 0;
  for (const AttentionTask& task : tasks_) queries += task.queries;
  const int64_t query_floats = end * sum_floats(attention.cache);
  const size_t bytes = queries * query_floats * sizeof(float);
  if (segment_sums_.bytes < bytes) segment_sums_ = allocate_block(2 * bytes);
  float* next = segment_sums_.as<float>().address;
  for (AttentionTask& task : tasks_) {
    task.segment_sums = next;
    next += task.queries * query_floats;
  }

  const AttentionKernels& kernels = kernels_.attention[int(attention.cache.precision)];
  const int segments = end - begin;
  const int threads = scratch_.threads(), parts = std::min(segments, 2 * threads);
  parallel_for(threads, tasks_.size() * parts, [&](int64_t i, int thread) {
    AttentionTask task = tasks_[i / parts];
    task.first_segment = begin + int(i % parts * segments / parts);
    task.end_segment = begin + int((i % parts + 1) * segments / parts);
    kernels.attend(attention, task, scratch_[thread]);
  });
  parallel_for(threads, tasks_.size(),
               [&](int64_t i, int) { kernels.merge_segments(attention, tasks_[i]); });
}

}  // namespace fg::cpu
