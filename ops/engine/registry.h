// Caches the engines of the Paddle op, most recently used first. The op is not told when a graph is
// destroyed, so an engine stays until it is evicted or its weights' owner calls forget(). An idle
// engine keeps its draft and screen, and does not read its weights.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "engine/engine.h"

namespace fg {

class EngineRegistry {
 public:
  std::shared_ptr<Engine> find(const std::string& key);
  // Returns the engine to use, which is another if a second thread added one first.
  std::shared_ptr<Engine> add(const std::string& key, const void* first_weight,
                              std::shared_ptr<Engine> engine);
  void forget(const void* first_weight);

 private:
  struct Entry {
    std::string key;
    const void* first_weight;
    std::shared_ptr<Engine> engine;
  };

  std::shared_ptr<Engine> promote(const std::string& key);

  std::list<Entry> entries_;  // guarded by the engines' lock
};

}  // namespace fg
