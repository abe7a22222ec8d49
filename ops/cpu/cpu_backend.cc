// Cuts each operation into tasks for the pool. Operations run at once; nothing is queued.

#include "cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/memory.h"
#include "cpu/selector.h"
#include "cpu/stored.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// A block of packed rows stays in the second-level cache while the weights stream past it.
constexpr int kBlockRows = 132;
// Queries per attention task: several tiles, so that a thread reuses the keys it has fetched.
constexpr int kTaskQueries = 8 * kMaxAttentionTile;
// Rows per task of the light operations. Fewer are not worth a hand-over.
constexpr int kTaskRows = 16;

float* row(const Rows& rows, int64_t index) { return rows.data.address + index * rows.stride; }

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, int threads) : kernels_(kernels) {
    for (int i = 0; i < threads; ++i) workers_.push_back({Selector(kernels), {}, -1});
  }

  const char* device() const override { return "cpu"; }
  const char* instruction_set() const override { return kernels_.name; }
  int threads() const override { return int(workers_.size()); }

  Buffer allocate(size_t bytes) override { return allocate_block(bytes); }

  Buffer adopt(const void* weights, size_t bytes) override {
    return {std::shared_ptr<void>(const_cast<void*>(weights), [](void*) {}), bytes};
  }

  void upload(const void* host, Device<std::byte> to, size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(host), bytes, to.address);
  }

  void download(const Rows& from, float* host) override {
    for (int64_t i = 0; i < from.count; ++i) {
      std::copy_n(row(from, i), from.width, host + i * from.width);
    }
  }

  void embed(const Matrix& table, Device<int32_t> ids, float scale, const Rows& out) override {
    parallel_for(threads(), out.count,
                 [&](int64_t i, int) { unpack_column(table, ids.address[i], scale, row(out, i)); });
  }

  void gather(const Rows& from, Device<int32_t> indices, bool add, const Rows& out) override {
    for_rows(out.count, [&](int i) {
      if (indices.address[i] < 0) return;
      const float* source = row(from, indices.address[i]);
      float* to = row(out, i);
      if (add) {
        for (int c = 0; c < out.width; ++c) to[c] += source[c];
      } else {
        std::copy_n(source, out.width, to);
      }
    });
  }

  void normalise(const Norm& norm, const Rows& rows) override {
    for_rows(rows.count,
             [&](int i) { kernels_.normalise(norm, row(rows, i), rows.width, row(rows, i)); });
  }

  void multiply(const Product& product) override {
    const int64_t rows = product.in.count, depth = round_up(product.in.width, kPanel);
    const int64_t blocks = divide_up(rows, kBlockRows);
    const int64_t groups = divide_up(product.linear.matrix.outputs, kColumnGroup);
    const int64_t tallest = std::min<int64_t>(rows, kBlockRows);
    reserve_scratch(tallest * depth + std::max(depth, tallest * kColumnGroup));
    for (Worker& worker : workers_) worker.packed_block = -1;
    // Each thread norms and packs the rows for itself: cheaper than a barrier, and they are then
    // in its own cache.
    parallel_for(threads(), blocks * groups, [&](int64_t task, int thread) {
      Worker& worker = workers_[thread];
      const int64_t index = task / groups;
      const int first = int(rows * index / blocks), end = int(rows * (index + 1) / blocks);
      float* scratch = worker.scratch.as<float>().address;
      const RowBlock block{first, end - first, scratch, scratch + tallest * depth};
      if (worker.packed_block != index) kernels_.pack_rows(product, block);
      worker.packed_block = index;
      kernels_.multiply_columns(product, block, int(task % groups));
    });
  }

  void angles(Device<float> frequencies, Device<int32_t> positions, const Rows& out) override {
    const int half = out.width / 2;
    for_rows(out.count, [&](int i) {
      for (int j = 0; j < half; ++j) {
        const float angle = float(positions.address[i]) * frequencies.address[j];
        row(out, i)[j] = std::cos(angle);
        row(out, i)[half + j] = std::sin(angle);
      }
    });
  }

  void rotate(const Rows& angles, int head_size, const Rows& heads) override {
    const int half = angles.width / 2;
    for_rows(heads.count, [&](int i) {
      const float *cosines = row(angles, i), *sines = cosines + half;
      for (float* head = row(heads, i); head < row(heads, i) + heads.width; head += head_size) {
        for (int j = 0; j < half; ++j) {
          const float x = head[j], y = head[half + j];
          head[j] = x * cosines[j] - y * sines[j];
          head[half + j] = y * cosines[j] + x * sines[j];
        }
      }
    });
  }

  void store(const Rows& keys_values, const CacheShape& cache, int layer,
             Device<Slot> slots) override {
    const int size = cache.head_size;
    const int64_t padded = cache.padded_head();
    parallel_for(threads(), cache.heads, [&](int64_t head, int) {
      const int64_t offset = (int64_t(layer) * cache.heads + head) * cache.head_floats();
      for (int i = 0; i < keys_values.count; ++i) {
        const Slot& slot = slots.address[i];
        const int lane = slot.position % kPageTokens;
        float* keys = slot.page.address + offset;
        float* value = keys + (kPageTokens + lane) * padded;
        const float* from = row(keys_values, i) + head * size;
        for (int c = 0; c < size; ++c) keys[c * kPageTokens + lane] = from[c];
        std::fill(std::copy_n(from + cache.heads * size, size, value), value + padded, 0.f);
      }
    });
  }

  void attend(const Attention& attention) override {
    const AttentionTables& tables = attention.tables;
    const int sharing = attention.queries.width / attention.cache.head_size / attention.cache.heads;
    attention_tasks_.clear();
    // By head first, as in store(), so that a thread reads the lines that it has just written.
    for (int head = 0; head < attention.cache.heads; ++head) {
      for (int group = 0; group < tables.group_count; ++group) {
        const int queries = tables.groups.address[group].rows * sharing;
        for (int first = 0; first < queries; first += kTaskQueries) {
          attention_tasks_.push_back({group, head, first, std::min(kTaskQueries, queries - first)});
        }
      }
    }
    int keys = 0;
    for (int i = 0; i < attention.queries.count; ++i) {
      keys = std::max(keys, tables.rows.address[i].keys);
    }
    const int64_t stride = (divide_up(keys, kPanel) | 1) * kPanel;  // odd lines: no shared sets
    reserve_scratch(kMaxAttentionTile * stride);
    parallel_for(threads(), attention_tasks_.size(), [&](int64_t task, int thread) {
      kernels_.attend(attention, attention_tasks_[task],
                      workers_[thread].scratch.as<float>().address, stride);
    });
  }

  void select(const Rows& logits, Query* queries) override {
    for (Worker& worker : workers_) worker.selector.reserve(logits.width);
    for (int i = 0; i < logits.count; ++i) {
      queries[i].candidates.clear();
      queries[i].candidates.reserve(queries[i].count);
    }
    parallel_for(threads(), logits.count, [&](int64_t i, int thread) {
      workers_[thread].selector.answer(row(logits, i), logits.width, queries[i]);
    });
  }

 private:
  struct alignas(128) Worker {
    Selector selector;
    Buffer scratch;
    int64_t packed_block;
  };

  template <class Body>
  void for_rows(int count, const Body& body) {
    parallel_for(threads(), divide_up(count, kTaskRows), [&](int64_t task, int) {
      const int first = int(task) * kTaskRows;
      for (int i = first; i < std::min(count, first + kTaskRows); ++i) body(i);
    });
  }

  void reserve_scratch(int64_t floats) {
    const size_t bytes = floats * sizeof(float);
    for (Worker& worker : workers_) {
      if (worker.scratch.bytes < bytes) worker.scratch = allocate_block(bytes);
    }
  }

  const Kernels& kernels_;
  std::vector<Worker> workers_;
  std::vector<AttentionTask> attention_tasks_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Kernels& kernels, int threads) {
  return std::make_unique<CpuBackend>(kernels, threads > 0 ? threads : usable_cpus());
}

}  // namespace fg::cpu
