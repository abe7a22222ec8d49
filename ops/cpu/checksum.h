#pragma once

#include <cstdint>

#include "include/fast_generation.h"

namespace fg::cpu {

// Changes when any byte does, but for odds of about 2^-32. Runs at the speed of memory.
uint64_t checksum(const fg_weight* weights, int64_t count);

}  // namespace fg::cpu
