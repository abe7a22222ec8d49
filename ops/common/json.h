// The JSON that specs, options and layouts are written in. Like Python's, it has NaN and Infinity.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fg {

struct Json {
  enum class Type { kNull, kBool, kInteger, kReal, kString, kArray, kObject };

  static Json parse(std::string_view source);

  // The value as a message shows it.
  std::string describe() const;

  Type type = Type::kNull;
  double number = 0;              // also a bool's value
  std::string spelling;           // a string's content, or a scalar as it was written
  std::vector<Json> items;        // an array's or an object's values
  std::vector<std::string> keys;  // an object's, in the order of items
};

}  // namespace fg
