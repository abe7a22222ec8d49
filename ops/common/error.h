// Errors that reach the user. A message records where it names an option or an input, so that a
// front end can use its own names for them without parsing the text.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "include/fast_generation.h"

namespace fg {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

// A mention of an option or argument. The first one in a message is the one at fault.
struct OptionName {
  std::string_view name;
  std::string_view aside = {};  // another name that follows it, such as " (max_length)"
};

constexpr OptionName operator""_option(const char* name, size_t size) { return {{name, size}}; }

// A mention of one input, such as "input 3" or "input_ids of row 3".
struct InputName {
  InputName ids() const { return {noun, index, "input_ids of "}; }

  std::string_view noun;
  int64_t index;
  std::string_view lead = {};
};

// A part of a message that adds no text, and tells programs which kind of fault this is.
struct ErrorCode {
  const char* name;
};
constexpr ErrorCode kContextLengthExceeded{"context_length_exceeded"};
constexpr ErrorCode kLimitExceeded{"limit_exceeded"};

// Joins strings, numbers, the parts above and other messages.
class Message {
 public:
  template <class... Parts>
  Message(const Parts&... parts) {
    (add(parts), ...);
  }

  const std::string& str() const { return text_; }
  const std::vector<fg_mention>& mentions() const { return mentions_; }
  const char* code() const { return code_; }

 private:
  template <class Part>
  void add(const Part& part) {
    if constexpr (std::is_convertible_v<Part, std::string_view>) {
      text_ += part;
    } else {
      text_ += text(part);
    }
  }
  void add(const OptionName& option) { mention("", option.name, option.aside, -1); }
  void add(const InputName& input) {
    mention(input.lead, input.noun, " " + std::to_string(input.index), input.index);
  }
  void add(const ErrorCode& code) { code_ = code.name; }
  void add(const Message& other) {
    const int32_t shift = int32_t(text_.size());
    for (const fg_mention& at : other.mentions_) {
      mentions_.push_back(
          {at.begin + shift, at.name_begin + shift, at.name_end + shift, at.end + shift, at.input});
    }
    text_ += other.text_;
    if (other.code_) code_ = other.code_;
  }

  void mention(std::string_view before, std::string_view name, std::string_view after,
               int64_t input) {
    const auto append = [&](std::string_view piece) { return int32_t(text_.append(piece).size()); };
    mentions_.push_back({append(""), append(before), append(name), append(after), input});
  }

  std::string text_;
  std::vector<fg_mention> mentions_;
  const char* code_ = nullptr;
};

struct Error : std::exception {
  Error(fg_status status, Message message) : status(status), message(std::move(message)) {}
  const char* what() const noexcept override { return message.str().c_str(); }

  fg_status status;
  Message message;
};

inline fg_status status_of(const std::exception& error) {
  if (const auto* own = dynamic_cast<const Error*>(&error)) return own->status;
  return dynamic_cast<const std::bad_alloc*>(&error) ? FG_NO_MEMORY : FG_FAILED;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(FG_BAD_VALUE, Message(parts...));
}

template <class... Parts>
[[noreturn]] void refuse_type(const Parts&... parts) {
  throw Error(FG_BAD_TYPE, Message(parts...));
}

}  // namespace fg
