#pragma once

#include "cpu/kernels.h"

namespace fg::cpu {

struct Peak {
  double bytes_per_second, flops;
};

// What the machine can read from memory and compute in float32. Takes about half a second.
Peak measure_peak(const Kernels& kernels, int threads);

}  // namespace fg::cpu
