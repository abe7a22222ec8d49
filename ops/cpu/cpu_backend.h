#pragma once

#include <memory>

#include "backend/backend.h"
#include "cpu/kernels.h"
#include "cpu/moments.h"

namespace fg::cpu {

// Every product with a matrix that is in `moments` adds its rows there.
std::unique_ptr<Backend> make_backend(const Kernels& kernels, int threads,
                                      const MomentArrays& moments = {});

}  // namespace fg::cpu
