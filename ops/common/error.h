// Errors that reach the user, with the status that the C interface gives them.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "include/fast_generation.h"

namespace fg {

struct Error : std::runtime_error {
  Error(fg_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  fg_status status;
};

inline fg_status status_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const Error*>(&error)) return own->status;
  return dynamic_cast<const std::bad_alloc*>(&error) ? FG_NO_MEMORY : FG_FAILED;
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(FG_BAD_VALUE, text(parts...));
}

template <class... Parts>
[[noreturn]] void refuse_type(const Parts&... parts) {
  throw Error(FG_BAD_TYPE, text(parts...));
}

}  // namespace fg
