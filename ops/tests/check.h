// The little that the C++ tests need of a test framework.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "common/error.h"

#define CHECK(condition, ...)                                                 \
  do {                                                                        \
    if (!(condition)) {                                                       \
      std::fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, \
                   fg::text(__VA_ARGS__).c_str());                            \
      std::_Exit(1);                                                          \
    }                                                                         \
  } while (false)

namespace fg::test {

inline std::mt19937 generator(7);

inline std::vector<float> random_floats(size_t count, float spread = 1) {
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

}  // namespace fg::test
