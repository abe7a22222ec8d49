#include "cpu/stored.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "common/random.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

int threads() {
  static const int count = usable_cpus();
  return count;
}

// Eight independent chains, each step of which is a bijection of the chain and of the word read.
uint64_t hash_piece(const std::byte* bytes, int64_t size) {
  constexpr int kChains = 8, kLine = kChains * sizeof(uint64_t);
  uint64_t chains[kChains] = {};
  const auto mix = [&](const std::byte* line) {
    for (int i = 0; i < kChains; ++i) {
      uint64_t word;
      std::memcpy(&word, line + i * sizeof word, sizeof word);
      const uint64_t product = (chains[i] ^ word) * 0x9E3779B97F4A7C15u;
      chains[i] = product ^ (product >> 32);
    }
  };
  int64_t at = 0;
  for (; at + kLine <= size; at += kLine) {
    __builtin_prefetch(bytes + std::min(at + 2048, size));
    mix(bytes + at);
  }
  std::byte tail[kLine] = {};
  std::copy(bytes + at, bytes + size, tail);
  mix(tail);
  uint64_t hash = size;
  for (const uint64_t chain : chains) hash = derive_key(hash, chain);
  return hash;
}

}  // namespace

void pack(Precision, const PlainMatrix& matrix, void* packed) {
  const int64_t depth = round_up(matrix.inputs, kPanel);
  const auto pack_group = [&](int64_t group, int) {
    // Square blocks, so that a source in either order is read in whole cache lines.
    for (int64_t top = 0; top < depth; top += kPanel) {
      for (int64_t left = group * kColumnGroup; left < (group + 1) * kColumnGroup; left += kPanel) {
        float* block = static_cast<float*>(packed) + left * depth + top * kPanel;
        const int64_t rows = std::min<int64_t>(kPanel, matrix.inputs - top);
        const int64_t columns = std::min<int64_t>(kPanel, matrix.outputs - left);
        if (rows < kPanel || columns < kPanel) std::fill_n(block, kPanel * kPanel, 0.f);
        for (int64_t i = 0; i < rows && columns > 0; ++i) {
          const std::byte* from =
              matrix.data + (top + i) * matrix.input_stride + left * matrix.output_stride;
          for (int o = 0; o < columns; ++o) {
            std::memcpy(block + i * kPanel + o, from + o * matrix.output_stride, sizeof(float));
          }
        }
      }
    }
  };
  parallel_for(threads(), divide_up(matrix.outputs, kColumnGroup), pack_group);
}

void unpack_column(const Matrix& matrix, int column, float scale, float* out) {
  const float* from = reinterpret_cast<const float*>(matrix.data.address) +
                      column / kPanel * kPanel * round_up(matrix.inputs, kPanel) + column % kPanel;
  for (int i = 0; i < matrix.inputs; ++i) out[i] = scale * from[i * kPanel];
}

uint64_t checksum(const fg_weight* weights, int64_t count) {
  constexpr int64_t kPiece = 1 << 20;
  std::vector<fg_weight> pieces;
  for (const fg_weight* weight = weights; weight != weights + count; ++weight) {
    for (int64_t at = 0; at < weight->bytes; at += kPiece) {
      pieces.push_back(
          {static_cast<const std::byte*>(weight->data) + at, std::min(kPiece, weight->bytes - at)});
    }
  }
  std::atomic<uint64_t> sum = 0;
  parallel_for(threads(), pieces.size(), [&](int64_t i, int) {
    sum +=
        derive_key(hash_piece(static_cast<const std::byte*>(pieces[i].data), pieces[i].bytes), i);
  });
  return sum;
}

}  // namespace fg::cpu
