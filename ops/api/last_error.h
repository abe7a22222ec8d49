// Turns exceptions into a status and this thread's fg_error_info, so that none leaves the library.
#pragma once

#include <exception>

#include "include/fast_generation.h"

namespace fg {

// Records the exception that is being handled. It allocates nothing, because it must also work
// when no memory is left.
fg_status record_current_exception();

template <class Body>
fg_status guarded(const Body& body) {
  try {
    body();
    return FG_OK;
  } catch (const std::exception&) {
    return record_current_exception();
  }
}

}  // namespace fg
