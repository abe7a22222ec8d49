#include "common/json.h"

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "common/error.h"

namespace fg {
namespace {

constexpr int kMaxDepth = 16;

#ifdef __cpp_lib_to_chars
std::from_chars_result read_double(const std::string& word, double& value) {
  return std::from_chars(word.data(), word.data() + word.size(), value);
}
#else
// Before GCC 11, <charconv> converts only integers. strtod is given the "C" locale, because
// the process's own may use a decimal comma.
const locale_t kCLocale = newlocale(LC_ALL_MASK, "C", nullptr);

std::from_chars_result read_double(const std::string& word, double& value) {
  char* stop;
  errno = 0;
  value = strtod_l(word.c_str(), &stop, kCLocale);
  // Unlike from_chars, strtod takes a plus sign and hexadecimal, and reports subnormal numbers.
  if (stop == word.data() || word[0] == '+' || word.find_first_of("xX\v\f") != std::string::npos) {
    return {word.data(), std::errc::invalid_argument};
  }
  const bool out_of_range = errno == ERANGE && std::fpclassify(value) != FP_SUBNORMAL;
  return {stop, out_of_range ? std::errc::result_out_of_range : std::errc()};
}
#endif

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source) {}

  Json document() {
    Json json = value(0);
    skip_space();
    if (at_ != source_.size()) fail("the end");
    return json;
  }

 private:
  [[noreturn]] void fail(const char* expected) const {
    refuse("malformed JSON: expected ", expected, " at byte ", at_);
  }

  void skip_space() { at_ = std::min(source_.find_first_not_of(" \t\r\n", at_), source_.size()); }

  bool take(char symbol) {
    skip_space();
    if (at_ == source_.size() || source_[at_] != symbol) return false;
    ++at_;
    return true;
  }

  // After the opening quote. Escapes stay as written: every name that the engine knows is plain.
  std::string string() {
    const size_t begin = at_;
    while (at_ < source_.size() && source_[at_] != '"') at_ += source_[at_] == '\\' ? 2 : 1;
    if (at_ >= source_.size()) fail("a closing quote");
    return std::string(source_.substr(begin, at_++ - begin));
  }

  Json scalar() {
    const size_t end = std::min(source_.find_first_of(",]} \t\r\n", at_), source_.size());
    Json json;
    const std::string& word = json.spelling = source_.substr(at_, end - at_);
    if (word == "true" || word == "false") {
      json.type = Json::Type::kBool;
      json.number = word == "true";
    } else if (word != "null") {
      const char* last = word.data() + word.size();
      const auto [stop, problem] = read_double(word, json.number);
      if (problem == std::errc::invalid_argument || stop != last) fail("a value");
      // No range accepts NaN, so the option's own check names the number.
      if (problem != std::errc()) json.number = std::numeric_limits<double>::quiet_NaN();
      const bool whole = word.find_first_not_of("-0123456789") == std::string::npos;
      json.type = whole ? Json::Type::kInteger : Json::Type::kReal;
    }
    at_ = end;
    return json;
  }

  Json value(int depth) {
    if (depth > kMaxDepth) fail("less nesting");
    Json json;
    if (take('"')) {
      json.type = Json::Type::kString;
      json.spelling = string();
      return json;
    }
    const bool object = take('{');
    if (!object && !take('[')) return scalar();
    json.type = object ? Json::Type::kObject : Json::Type::kArray;
    const char close = object ? '}' : ']';
    if (take(close)) return json;
    do {
      if (object) {
        if (!take('"')) fail("a key");
        json.keys.push_back(string());
        if (!take(':')) fail("a colon");
      }
      json.items.push_back(value(depth + 1));
    } while (take(','));
    if (!take(close)) fail("a comma or a closing bracket");
    return json;
  }

  std::string_view source_;
  size_t at_ = 0;
};

}  // namespace

Json Json::parse(std::string_view source) { return Parser(source).document(); }

std::string Json::describe() const {
  constexpr size_t kShown = 60;
  if (type == Type::kArray) return text("a list of ", items.size());
  if (type == Type::kObject) return "a mapping";
  const std::string shown = spelling.substr(0, kShown) + (spelling.size() > kShown ? "..." : "");
  return type == Type::kString ? "'" + shown + "'" : shown;
}

}  // namespace fg
