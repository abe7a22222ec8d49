// The interface of the CUDA library. It is built with the engine, but loaded only when a GPU is
// first asked for, so that the engine itself needs no driver.
#pragma once

#include <string>

#include "backend/backend.h"

namespace fg {

struct Plugin {
  // Each throws an Error that names the cause.
  std::string (*list_gpus)();
  std::unique_ptr<Backend> (*open)(int gpu, void* stream);
};

// The library's one exported symbol, a Plugin.
constexpr char kPluginSymbol[] = "fg_cuda_plugin";

}  // namespace fg
