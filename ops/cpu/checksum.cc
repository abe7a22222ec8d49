#include "cpu/checksum.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "common/random.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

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
  parallel_for(usable_cpus(), pieces.size(), [&](int64_t i, int) {
    sum +=
        derive_key(hash_piece(static_cast<const std::byte*>(pieces[i].data), pieces[i].bytes), i);
  });
  return sum;
}

}  // namespace fg::cpu
