// Random choices, and the ways in which input goes wrong.
#pragma once

#include <cmath>
#include <initializer_list>
#include <string>

#include "common/random.h"
#include "tests/tiny_model.h"

namespace fg::test {

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(scramble(seed)) {}

  uint64_t bits() { return scramble(++state_); }
  int64_t below(int64_t count) { return count > 0 ? int64_t(bits() % count) : 0; }
  int between(int lowest, int highest) { return lowest + int(below(highest - lowest + 1)); }
  bool one_in(int count) { return below(count) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // A number at one of the edges that checks tend to miss.
  int64_t edge(int64_t bound) {
    const int64_t centre =
        pick<int64_t>({0, 0, bound, bound, bound, 16, 64, 256, 1024, 1 << 20, 1 << 24, INT32_MAX,
                       INT32_MIN, int64_t(1) << 32, INT64_MAX - 1, INT64_MIN + 1});
    return centre + between(-1, 1);
  }

  float odd_float() {
    return pick<float>({NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e19f, 7e4f, 1e-42f, -0.f, -1, 2});
  }

  std::string odd_json(int64_t bound) {
    if (one_in(2)) return std::to_string(edge(bound));
    if (one_in(4)) return '[' + odd_json(bound) + (one_in(2) ? ',' + odd_json(bound) : "") + ']';
    return pick({"null",
                 "true",
                 "false",
                 "NaN",
                 "Infinity",
                 "-Infinity",
                 "1e999",
                 "1e-999",
                 "1e-30",
                 "1e-6",
                 "1e6",
                 "32",
                 "-32",
                 "0.5",
                 "-0",
                 "0.999999",
                 "99999999999999999999",
                 "[]",
                 "[[]]",
                 "{}",
                 "\"\"",
                 "\"\\\"\"",
                 "\"auto\"",
                 "\"never\"",
                 "\"int4\"",
                 "\"beam\"",
                 "\"encoder\"",
                 "\"prefix_lm\"",
                 "\"parallel\"",
                 "{\"a\":[1]}"});
  }

  // Replaces, drops, repeats or renames a field.
  void spoil(Object& object, int64_t bound) {
    auto& fields = object.fields;
    if (fields.empty()) return;
    const auto field = fields.begin() + below(fields.size());
    const auto other = fields[below(fields.size())];
    switch (below(8)) {
      case 0:
        fields.erase(field);
        break;
      case 1:
        fields.emplace_back(std::string(field->first), odd_json(bound));
        break;
      case 2:
        field->first += one_in(2) ? "s" : "\\u0000";
        break;
      case 3:
        field->second = other.second;
        break;
      case 4:
        field->second = std::to_string(std::atoi(field->second.c_str()) / 2 + between(0, 3));
        break;
      default:
        field->second = odd_json(bound);
    }
  }

  // Changes bytes, with no regard for the syntax.
  void spoil(std::string& json) {
    do {
      const size_t at = below(json.size()), count = 1 + below(12);
      switch (below(6)) {
        case 0:
          json.resize(at);
          break;
        case 1:
          json.erase(at, count);
          break;
        case 2:
          json.insert(at, json.substr(below(json.size()), count));
          break;
        case 3:
          json.insert(at, pick({1, 2, 17, 3000}), pick({'[', '{', '\\', '"', '9', ' ', '-'}));
          break;
        default:
          json.replace(at, 1, 1, one_in(2) ? char(between(1, 255)) : "{}[],:\"\\.e0"[below(11)]);
      }
    } while (one_in(3));
  }

 private:
  uint64_t state_;
};

}  // namespace fg::test
