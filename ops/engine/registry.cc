#include "engine/registry.h"

#include <algorithm>

namespace fg {

constexpr size_t kCapacity = 16;

std::shared_ptr<Engine> EngineRegistry::promote(const std::string& key) {
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.key == key; });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->engine;
}

std::shared_ptr<Engine> EngineRegistry::find(const std::string& key) {
  const auto lock = lock_engines();
  return promote(key);
}

std::shared_ptr<Engine> EngineRegistry::add(const std::string& key, const void* first_weight,
                                            std::shared_ptr<Engine> engine) {
  const auto lock = lock_engines();
  if (std::shared_ptr<Engine> earlier = promote(key)) return earlier;
  entries_.push_front({key, first_weight, engine});
  if (entries_.size() > kCapacity) entries_.pop_back();
  return engine;
}

void EngineRegistry::forget(const void* first_weight) {
  const auto lock = lock_engines();
  entries_.remove_if([&](const Entry& entry) { return entry.first_weight == first_weight; });
}

}  // namespace fg
