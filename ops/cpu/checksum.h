#pragma once

#include <cstdint>

#include "include/fast_generation.h"

namespace fg::cpu {

// A hash that misses a change with a probability of about 2^-32. It runs at the speed of memory.
uint64_t checksum(const fg_weight* weights, int64_t count);

}  // namespace fg::cpu
