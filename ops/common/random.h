// Counter-based random numbers: a draw depends on its key alone, never on other draws.
#pragma once

#include <cstdint>

namespace fg {

// The SplitMix64 finaliser, a bijection that spreads every bit over the whole word.
constexpr uint64_t scramble(uint64_t x) {
  x += 0x9E3779B97F4A7C15u;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9u;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBu;
  return x ^ (x >> 31);
}

constexpr uint64_t derive_key(uint64_t key, uint64_t counter) {
  return scramble(scramble(key) + counter);
}

// Strictly between 0 and 1.
constexpr double uniform(uint64_t key) { return (double(scramble(key) >> 12) + 0.5) * 0x1p-52; }

}  // namespace fg
