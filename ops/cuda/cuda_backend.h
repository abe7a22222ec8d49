#pragma once

#include "backend/plugin.h"

// See kPluginSymbol.
extern "C" __attribute__((visibility("default"))) const fg::Plugin fg_cuda_plugin;
