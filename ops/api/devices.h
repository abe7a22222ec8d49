// From a device's name to its back end.
#pragma once

#include <string>

#include "backend/backend.h"

namespace fg {

std::unique_ptr<Backend> open_backend(const std::string& device, int threads, void* stream);

// JSON; see fg_list_gpus.
std::string list_gpus();

}  // namespace fg
