// Submits a batch of padded tensors, as a graph holds them.
#pragma once

#include <utility>

#include "api/batch_format.h"

namespace fg {

std::pair<Job, PaddedResults> submit_padded(Engine& engine, const Json& options, const Json& format,
                                            const fg_batch& batch);

}  // namespace fg
