#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "cpu/kernels.h"
#include "cpu/moments.h"

namespace fg::cpu {

// Is given a matrix's address just before the matrix is read.
using Fetch = std::function<void(const void*)>;

// Every product with a matrix that is in `moments` adds its rows there.
std::unique_ptr<Backend> make_backend(const Kernels& kernels, int threads,
                                      const MomentArrays& moments = {}, Fetch fetch = {});

}  // namespace fg::cpu
