// A caller's tensor, with its dtype and shape checked under the name that the user knows.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "common/error.h"
#include "include/fast_generation.h"

namespace fg {

class Tensor {
 public:
  Tensor(const fg_tensor& raw, const char* name) : raw_(raw), name_{name} {}

  explicit operator bool() const { return raw_.dtype != FG_ABSENT; }
  const void* data() const { return raw_.data; }
  int rank() const { return raw_.rank; }
  int64_t dim(int axis) const { return raw_.shape[axis]; }
  bool is_float() const { return raw_.dtype == FG_FLOAT32 || raw_.dtype == FG_FLOAT64; }

  int64_t size() const {
    int64_t size = 1;
    for (int axis = 0; axis < rank(); ++axis) size *= dim(axis);
    return size;
  }

  bool has_shape(const std::vector<int64_t>& dims) const {
    return dims == std::vector<int64_t>(raw_.shape, raw_.shape + raw_.rank);
  }

  void require_dtype(std::initializer_list<fg_dtype> allowed, const char* described) const {
    for (const fg_dtype dtype : allowed) {
      if (raw_.dtype == dtype) return;
    }
    refuse_type(name_, " has dtype ", raw_.dtype_name, "; it must be ", described);
  }

  void require_integers() const { require_dtype({FG_INT32, FG_INT64}, "int32 or int64"); }

  template <class... Parts>
  [[noreturn]] void refuse_shape(const Parts&... wanted) const {
    std::string dims;
    for (int axis = 0; axis < rank(); ++axis) dims += text(axis ? ", " : "", dim(axis));
    refuse(name_, " has shape [", dims, "]; it must be ", wanted...);
  }

  int64_t integer(int64_t index) const {
    return raw_.dtype == FG_INT32 ? at<int32_t>(index) : at<int64_t>(index);
  }

  double number(int64_t index) const {
    if (raw_.dtype == FG_BOOL) return at<uint8_t>(index);
    if (raw_.dtype == FG_FLOAT32) return at<float>(index);
    return raw_.dtype == FG_FLOAT64 ? at<double>(index) : double(integer(index));
  }

  std::vector<int32_t> ids(int64_t first, int64_t count) const {
    std::vector<int32_t> values(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t id = integer(first + i);
      values[i] = int32_t(id);
      if (values[i] != id) refuse(name_, " holds the id ", id, ", which is outside the vocabulary");
    }
    return values;
  }

 private:
  template <class T>
  T at(int64_t index) const {
    return static_cast<const T*>(raw_.data)[index];
  }

  const fg_tensor& raw_;
  OptionName name_;
};

}  // namespace fg
