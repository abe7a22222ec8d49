// Reads a JSON object's fields with their types and ranges checked. Null counts as missing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/error.h"
#include "common/json.h"

namespace fg {

int to_integer(const Json& value, const Message& name, int lowest, int highest);
const std::vector<Json>& to_list(const Json& value, const Message& name);
std::vector<int32_t> to_integers(const Json& value, const Message& name, int lowest, int highest);

// A field that holds a number, and its bounds.
template <class Number>
struct Bounded {
  const char* key;
  Number lowest, highest;
};

class Fields {
 public:
  // Messages name a field as prefix + key. Fields without a prefix are the user's options.
  Fields(const Json& object, std::string prefix);

  const Json* find(const char* key);
  const Json& require(const char* key);

  // Without a fallback the field is required.
  int integer(const char* key, int lowest, int highest, std::optional<int> fallback = {});
  double real(const char* key, double lowest, double highest, std::optional<double> fallback = {});
  int number(const Bounded<int>& field, int fallback) {
    return integer(field.key, field.lowest, field.highest, fallback);
  }
  double number(const Bounded<double>& field, double fallback) {
    return real(field.key, field.lowest, field.highest, fallback);
  }
  bool flag(const char* key, bool fallback = false);
  std::vector<int32_t> integers(const char* key, int lowest, int highest);

  // The index of the field's value in names.
  int choice(const char* key, const std::vector<const char*>& names,
             std::optional<int> fallback = {});

  void refuse_unread() const;

 private:
  Message name(std::string_view key) const;

  const Json& object_;
  std::string prefix_;
  std::vector<const char*> read_;
};

}  // namespace fg
