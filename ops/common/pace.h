// The earlier name of OncePerSecond, which common/machine.cc still uses.
#pragma once

#include "common/once_per_second.h"

namespace fg {

using Pace = OncePerSecond;

}  // namespace fg
