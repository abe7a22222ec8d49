// Measures how fast this machine reads memory and multiplies, for `bench` and the benchmarks.
#pragma once

#include "cpu/kernels.h"
#include "include/fast_generation.h"

namespace fg::cpu {

// See fg_measure_peak.
fg_peak measure_peak(const Kernels& kernels, int threads, int64_t bytes, int repeats);

}  // namespace fg::cpu
