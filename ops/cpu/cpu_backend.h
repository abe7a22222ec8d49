#pragma once

#include <memory>

#include "backend/backend.h"
#include "cpu/kernels.h"

namespace fg::cpu {

std::unique_ptr<Backend> make_backend(const Kernels& kernels, int threads);

}  // namespace fg::cpu
