#include "api/last_error.h"

#include <cstdio>

#include "common/error.h"
#include "engine/request.h"

namespace fg {
namespace {

constexpr char kOutOfMemory[] =
    "out of memory; use shorter inputs, fewer beams or new tokens, or a narrower precision";

thread_local fg_error_info last_error;

fg_status record(const std::exception_ptr& thrown, int64_t input) {
  fg_error_info& info = last_error;
  try {
    std::rethrow_exception(thrown);
  } catch (const RequestFailure& failure) {
    return record(failure.cause, failure.index);
  } catch (const std::exception& error) {
    const bool bare = dynamic_cast<const std::bad_alloc*>(&error);
    std::snprintf(info.message, sizeof info.message, "%s", bare ? kOutOfMemory : error.what());
    info.status = status_of(error);
    info.input = input;
    info.code = nullptr;
    info.mention_count = 0;
    if (const auto* own = dynamic_cast<const Error*>(&error)) {
      info.code = own->message.code();
      for (const fg_mention& mention : own->message.mentions()) {
        if (info.mention_count == FG_MAX_MENTIONS || mention.end >= FG_MAX_MESSAGE) break;
        info.mentions[info.mention_count++] = mention;
      }
    }
    return info.status;
  }
}

}  // namespace

fg_status record_current_exception() { return record(std::current_exception(), -1); }

}  // namespace fg

const char* fg_error(void) { return fg::last_error.message; }

const fg_error_info* fg_last_error(void) { return &fg::last_error; }

void fg_clear_error(void) { fg::last_error.status = FG_OK; }
