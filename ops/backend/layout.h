// The stored layout of matrices, the same on every device.
//
// Output columns are cut into panels of 16, each stored whole as [inputs][16], so that a product
// reads it front to back. Inputs are padded with zeros to a multiple of 16, outputs to one of 64.
#pragma once

#include <cstdint>
#include <vector>

namespace fg {

constexpr int kPanel = 16;
constexpr int kColumnGroup = 64;

constexpr int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

enum class Precision { kFloat32 };

inline std::vector<const char*> precision_names() { return {"float32"}; }

constexpr int64_t packed_bytes(Precision, int64_t inputs, int64_t outputs) {
  return round_up(inputs, kPanel) * round_up(outputs, kColumnGroup) * int64_t(sizeof(float));
}

}  // namespace fg
