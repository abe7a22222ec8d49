// Memory for activations and cache pages.
#pragma once

#include <cstddef>

#include "backend/backend.h"

namespace fg::cpu {

// Page-aligned and not cleared. Freed blocks are kept for reuse, up to a bound for the process.
Buffer allocate_block(size_t bytes);

// Streaming through weights on small pages loses much of its time to address translation.
void prefer_huge_pages(void* memory, size_t bytes);

}  // namespace fg::cpu
