// Finds the real tokens in the rows of a padded batch.
#pragma once

#include <vector>

#include "api/batch_format.h"
#include "api/tensor.h"

namespace fg {

// Messages call the inputs of a padded batch rows.
constexpr char kRowNoun[] = "row";
inline InputName row_name(int64_t row) { return {kRowNoun, row}; }

struct Extent {
  int64_t begin, end;
  int bidirectional = -1;  // as in fg_input
  int64_t dropped = 0;     // real tokens after `end` that truncation removed
};

// Uses the mask if there is one, else the lengths, else the pad ids.
std::vector<Extent> find_extents(const fg_batch& batch, int64_t rows, int64_t width,
                                 Model::Kind kind, const Options& options,
                                 const BatchFormat& format);

}  // namespace fg
