// Opens the back end for a device's name, loading the CUDA library if needed.
#pragma once

#include <string>

#include "backend/backend.h"

namespace fg {

std::unique_ptr<Backend> open_backend(const std::string& device, int threads, void* stream);

// Returns the JSON that fg_list_gpus describes.
std::string list_gpus();

}  // namespace fg
