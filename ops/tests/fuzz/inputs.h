// Random inputs, unpadded and padded. Every array has a block of its exact size, so that a
// sanitizer sees any read past it.
#pragma once

#include <memory>

#include "tests/fuzz/dice.h"

namespace fg::test {

class Inputs {
 public:
  Inputs(Dice& dice, const Shape& shape) : dice_(dice), shape_(shape) {}

  fg_input row(bool needs_targets) {
    const int length = dice_.between(1, dice_.one_in(10) ? 20 : 4);
    fg_input input = {};
    input.tokens = ids(length, shape_.vocabulary);
    if (needs_targets || dice_.one_in(5))
      input.prefix = ids(dice_.between(1, 2), shape_.vocabulary);
    if (!shape_.has_encoder()) {
      if (dice_.one_in(6)) input.positions = ids(length, shape_.positions / 2);
      if (shape_.types && dice_.one_in(4)) input.types = ids(length, shape_.types);
      if (shape_.roles && dice_.one_in(4)) input.roles = ids(length, shape_.roles);
    } else if (!shape_.has_decoder() || dice_.one_in(5)) {
      add_states(input, length);
    }
    input.seed = dice_.bits();
    input.max_new_tokens = dice_.one_in(5) ? dice_.between(2, 6) : -1;
    input.min_new_tokens = dice_.one_in(5) ? dice_.between(0, 6) : -1;
    input.bidirectional = dice_.between(-1, length);
    return input;
  }

  void spoil(fg_input& input) {
    fg_ids& list = *dice_.pick({&input.tokens, &input.tokens, &input.positions, &input.types,
                                &input.roles, &input.prefix});
    const int bound = dice_.pick({shape_.vocabulary, shape_.positions, shape_.types});
    switch (dice_.below(6)) {
      case 0:
        list = ids(dice_.between(0, shape_.positions + 1), bound);
        break;
      case 1:
        list.size = dice_.pick<int64_t>({-1, INT64_MIN, (1 << 20) + 1, INT64_MAX});
        break;
      case 2:
        *dice_.pick({&input.max_new_tokens, &input.min_new_tokens, &input.bidirectional}) =
            int32_t(dice_.edge(shape_.positions));
        break;
      case 3:
        if (float* states = add_states(input, dice_.between(0, shape_.positions + 1))) {
          states[dice_.below(input.encoder_length * shape_.hidden)] = dice_.odd_float();
        }
        if (dice_.one_in(3)) input.encoder_length = dice_.pick<int64_t>({-1, INT64_MAX});
        break;
      default:
        list = ids(std::clamp<int64_t>(input.tokens.size, 1, 20), bound);
        const_cast<int32_t*>(list.data)[dice_.below(list.size)] = int32_t(dice_.edge(bound));
    }
  }

  // A batch whose tensors agree, before `faults` changes to their shapes, dtypes or values.
  fg_batch batch(int faults) {
    const int64_t rows = dice_.between(dice_.one_in(20) ? 0 : 1, 2);
    const int64_t width = dice_.between(1, dice_.one_in(10) ? 18 : 5);
    Array input_ids, lengths, mask, positions, types, roles, prefix, states, seed;
    const auto table = [&](int64_t bound) {
      return integers({dice_.one_in(4) ? 1 : rows, width}, bound);
    };
    if (shape_.has_decoder()) input_ids = integers({rows, width}, shape_.vocabulary);
    if (!shape_.has_decoder() || (shape_.has_encoder() && dice_.one_in(4))) {
      states = integers({rows, width, shape_.hidden}, 3);
      states.dtype = FG_FLOAT32;
    }
    if (dice_.one_in(3)) {
      lengths = dice_.one_in(2) ? integers({rows}, width) : integers({rows, 1}, width);
      for (double& length : lengths.values) ++length;
    }
    if (dice_.one_in(2)) mask = padding_mask(rows, width);
    if (!shape_.has_encoder() && dice_.one_in(5)) positions = table(shape_.positions / 2);
    if (!shape_.has_encoder() && shape_.types && dice_.one_in(4)) types = table(shape_.types);
    if (!shape_.has_encoder() && shape_.roles && dice_.one_in(4)) roles = table(shape_.roles);
    if (dice_.one_in(5)) prefix = integers({dice_.one_in(2) ? 1 : rows, 2}, shape_.vocabulary);
    seed = integers({dice_.one_in(2) ? 1 : rows}, 1000);  // without one, no run could be repeated
    for (; faults > 0; --faults) {
      spoil(*dice_.pick({&input_ids, &input_ids, &lengths, &mask, &mask, &mask, &positions, &types,
                         &roles, &prefix, &states, &seed}),
            rows, width);
    }
    return {tensor(input_ids), tensor(lengths), tensor(mask),   tensor(positions), tensor(types),
            tensor(roles),     tensor(prefix),  tensor(states), tensor(seed)};
  }

 private:
  struct Array {
    fg_dtype dtype = FG_ABSENT;
    std::vector<int64_t> dims;
    std::vector<double> values;  // repeated or cut to fill the dims
  };

  template <class T>
  T* block(int64_t count) {
    const std::shared_ptr<T[]> memory(new T[count]());
    blocks_.push_back(memory);
    return count ? memory.get() : nullptr;
  }

  fg_ids ids(int64_t count, int bound) {
    int32_t* values = block<int32_t>(count);
    for (int64_t i = 0; i < count; ++i) values[i] = int32_t(dice_.below(bound));
    return {values, count};
  }

  float* add_states(fg_input& input, int length) {
    float* states = block<float>(length * shape_.hidden);
    for (int i = 0; i < length * shape_.hidden; ++i) states[i] = float(dice_.between(-2, 2));
    input.encoder_output = states;
    input.encoder_length = length;
    return states;
  }

  Array integers(std::vector<int64_t> dims, int64_t bound) {
    Array array{dice_.pick({FG_INT32, FG_INT64}), std::move(dims), {}};
    for (int i = 0; i < 23; ++i) array.values.push_back(dice_.one_in(5) ? 0 : dice_.below(bound));
    return array;
  }

  Array padding_mask(int64_t rows, int64_t width) {
    const bool pairs = dice_.one_in(2), additive = dice_.one_in(3);
    Array mask{
        additive ? dice_.pick({FG_FLOAT32, FG_FLOAT64}) : fg_dtype(dice_.between(1, 5)), {}, {}};
    mask.dims = {pairs && dice_.one_in(5) ? 1 : rows, width};
    if (pairs || dice_.one_in(3)) mask.dims.insert(mask.dims.begin() + 1, pairs ? width : 1);
    if (mask.dims.size() == 3 && dice_.one_in(2)) mask.dims.insert(mask.dims.begin() + 1, 1);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t begin = dice_.below(width / 2 + 1), end = width - dice_.below(width - begin);
      const int64_t mutual = !pairs || shape_.has_encoder() ? end
                             : shape_.kind == "decoder"     ? begin
                                                            : begin + dice_.below(end - begin + 1);
      for (int64_t query = 0; query < (pairs ? width : 1); ++query) {
        for (int64_t key = 0; key < width; ++key) {
          const bool seen = key >= begin && key < std::min(end, std::max(mutual, query + 1));
          mask.values.push_back(additive ? (seen ? 0 : -1e9) : seen);
        }
      }
    }
    return mask;
  }

  void spoil(Array& array, int64_t rows, int64_t width) {
    if (array.dtype == FG_ABSENT || array.values.empty()) array = integers({rows, width}, 2);
    auto& dims = array.dims;
    double& value = array.values[dice_.below(std::min<int64_t>(array.values.size(), 2 * width))];
    switch (dice_.below(8)) {
      case 0:
        array.dtype = fg_dtype(dice_.between(FG_ABSENT, FG_OTHER));
        break;
      case 1:
        dims.insert(dims.begin() + dice_.below(dims.size() + 1),
                    dice_.pick<int64_t>({1, 1, width}));
        break;
      case 2:
        if (!dims.empty()) dims.erase(dims.begin() + dice_.below(dims.size()));
        break;
      case 3:
        if (!dims.empty()) dims[dice_.below(dims.size())] = dice_.below(width + 2);
        break;
      case 4:  // a tensor with no elements may be of any size otherwise
        for (int64_t& dim : dims) dim = dice_.one_in(2) ? dim : std::abs(dice_.edge(width) / 2);
        dims.resize(std::max<size_t>(dims.size(), 1));
        dims[dice_.below(dims.size())] = 0;
        break;
      case 5:
        value = !value;
        break;
      default:
        value = dice_.one_in(3) ? dice_.odd_float() : double(dice_.edge(shape_.vocabulary) / 2 * 2);
    }
  }

  template <class T>
  const void* contents(const Array& array, int64_t count) {
    T* values = block<T>(count);
    for (int64_t i = 0; i < count && !array.values.empty(); ++i) {
      const double value = array.values[i % array.values.size()];
      values[i] =
          std::is_integral_v<T> ? T(std::abs(value) < 9e18 ? int64_t(value) : INT64_MAX) : T(value);
    }
    return values;
  }

  fg_tensor tensor(const Array& array) {
    if (array.dtype == FG_ABSENT) return {};
    double count = 1;
    for (const int64_t dim : array.dims) count *= double(dim);
    if (count > 1 << 16) return {};  // a second fault took the 0 from a huge shape
    int64_t* shape = block<int64_t>(array.dims.size());
    std::copy(array.dims.begin(), array.dims.end(), shape);
    const void* data = array.dtype == FG_INT32     ? contents<int32_t>(array, count)
                       : array.dtype == FG_INT64   ? contents<int64_t>(array, count)
                       : array.dtype == FG_FLOAT32 ? contents<float>(array, count)
                       : array.dtype == FG_FLOAT64 ? contents<double>(array, count)
                                                   : contents<uint8_t>(array, count);
    return {data, shape, int32_t(array.dims.size()), array.dtype, "some type"};
  }

  Dice& dice_;
  const Shape& shape_;
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace fg::test
