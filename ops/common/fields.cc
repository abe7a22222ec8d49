#include "common/fields.h"

#include <algorithm>

namespace fg {
namespace {

std::string joined(const std::vector<const char*>& names) {
  std::string list;
  for (const char* name : names) list += (list.empty() ? "" : ", ") + std::string(name);
  return list;
}

}  // namespace

int to_integer(const Json& value, const Message& name, int lowest, int highest) {
  const bool whole = value.type == Json::Type::kInteger;
  if (whole && value.number >= lowest && value.number <= highest) return int(value.number);
  throw Error(whole ? FG_BAD_VALUE : FG_BAD_TYPE,
              Message(name, " is ", value.describe(), "; it must be an integer from ", lowest,
                      " to ", highest));
}

const std::vector<Json>& to_list(const Json& value, const Message& name) {
  if (value.type != Json::Type::kArray) {
    refuse_type(name, " is ", value.describe(), "; it must be a list");
  }
  return value.items;
}

std::vector<int32_t> to_integers(const Json& value, const Message& name, int lowest, int highest) {
  const Message item_name("an entry of ", name);
  std::vector<int32_t> values;
  for (const Json& item : to_list(value, name)) {
    values.push_back(to_integer(item, item_name, lowest, highest));
  }
  return values;
}

Fields::Fields(const Json& object, std::string prefix)
    : object_(object), prefix_(std::move(prefix)) {
  if (object.type != Json::Type::kObject) {
    refuse_type("expected a mapping of ", prefix_, "* settings, but got ", object.describe());
  }
}

Message Fields::name(std::string_view key) const {
  return prefix_.empty() ? Message(OptionName{key}) : Message(prefix_, key);
}

const Json* Fields::find(const char* key) {
  if (read_.empty() || read_.back() != key) read_.push_back(key);
  const auto found = std::find(object_.keys.begin(), object_.keys.end(), key);
  if (found == object_.keys.end()) return nullptr;
  const Json& value = object_.items[found - object_.keys.begin()];
  return value.type == Json::Type::kNull ? nullptr : &value;
}

const Json& Fields::require(const char* key) {
  const Json* value = find(key);
  if (!value) refuse(name(key), " is not set, and has no default here; give it a value");
  return *value;
}

int Fields::integer(const char* key, int lowest, int highest, std::optional<int> fallback) {
  if (fallback && !find(key)) return *fallback;
  return to_integer(require(key), name(key), lowest, highest);
}

double Fields::real(const char* key, double lowest, double highest,
                    std::optional<double> fallback) {
  if (fallback && !find(key)) return *fallback;
  const Json& value = require(key);
  const bool number = value.type == Json::Type::kInteger || value.type == Json::Type::kReal;
  if (number && value.number >= lowest && value.number <= highest) return value.number;
  throw Error(number ? FG_BAD_VALUE : FG_BAD_TYPE,
              Message(name(key), " is ", value.describe(), "; it must be a number from ", lowest,
                      " to ", highest));
}

bool Fields::flag(const char* key, bool fallback) {
  const Json* value = find(key);
  if (!value) return fallback;
  if (value->type != Json::Type::kBool) {
    refuse_type(name(key), " is ", value->describe(), "; it must be True or False");
  }
  return value->number != 0;
}

std::vector<int32_t> Fields::integers(const char* key, int lowest, int highest) {
  const Json* value = find(key);
  return value ? to_integers(*value, name(key), lowest, highest) : std::vector<int32_t>();
}

int Fields::choice(const char* key, const std::vector<const char*>& names,
                   std::optional<int> fallback) {
  if (fallback && !find(key)) return *fallback;
  const Json& value = require(key);
  const auto found = std::find(names.begin(), names.end(), value.spelling);
  if (value.type != Json::Type::kString || found == names.end()) {
    refuse(name(key), " is ", value.describe(), "; it must be one of ", joined(names));
  }
  return int(found - names.begin());
}

void Fields::refuse_unread() const {
  for (const std::string& key : object_.keys) {
    if (std::find(read_.begin(), read_.end(), key) == read_.end()) {
      Message known;
      for (const char* other : read_) {
        known = {known, known.str().empty() ? "" : ", ", prefix_.empty() ? name(other) : other};
      }
      refuse(name(key.substr(0, 60)), " is unknown; the known ones are ", known);
    }
  }
}

}  // namespace fg
