// Submits a batch of padded tensors, as a graph holds them.
#pragma once

#include <utility>

#include "api/layout.h"

namespace fg {

std::pair<Job, PaddedResults> submit_padded(Engine& engine, const Json& options, const Json& layout,
                                            const fg_batch& batch);

}  // namespace fg
