#include "api/padding.h"

#include <algorithm>
#include <cmath>

namespace fg {
namespace {

// An attention mask. It holds ones and zeros, or numbers that are added to the scores. It has one
// value per key, or one per pair of query and key.
class Mask {
 public:
  Mask(const Tensor& tensor, int64_t rows, int64_t width) : tensor_(tensor), width_(width) {
    tensor.require_dtype({FG_BOOL, FG_INT32, FG_INT64, FG_FLOAT32, FG_FLOAT64},
                         "bool, int32, int64, float32 or float64");
    const int rank = tensor.rank();
    queries_ = rank > 2 ? tensor.dim(rank - 2) : 1;
    broadcast_ = rank > 2 && tensor.dim(0) == 1;
    const int64_t batch = broadcast_ ? 1 : rows;
    const bool fits = tensor.has_shape({rows, width}) ||
                      tensor.has_shape({batch, queries_, width}) ||
                      tensor.has_shape({batch, 1, queries_, width});
    if (!fits || (queries_ != 1 && queries_ != width)) {
      tensor.refuse_shape("[", rows, ", ", width, "], [", rows, ", ", width, ", ", width, "] or [",
                          rows, ", 1, ", width, ", ", width, "]");
    }
    bool ones = false, negatives = false;
    for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
      const double value = tensor.number(i);
      ones |= value == 1;
      negatives |= value < 0;
      if (!(value == 0 || value == 1 || value <= kHidden) || (ones && negatives)) {
        refuse("attention_mask"_option, " holds ", value,
               "; it must hold 1 (attend) and 0, or 0 (attend) and ", "numbers of ", kHidden,
               " or less");
      }
    }
    visible_ = negatives || (!ones && rank > 2 && tensor.is_float()) ? 0 : 1;
  }

  bool is_broadcast() const { return broadcast_; }

  Extent extent(int64_t row, Model::Kind kind) const {
    // Padding rows may hold anything, but a real token sees itself and padding is not seen.
    const auto real = [&](int64_t i) { return sees(row, i, i); };
    Extent extent{0, width_};
    if (queries_ > 1) {
      // Some masks let padding see itself too. A real sequence's last token sees its first.
      int64_t longest = 0;
      extent = {0, 0};
      for (int64_t last = 0; last < width_; ++last) {
        int64_t first = last + 1;
        while (first > 0 && sees(row, last, first - 1)) --first;
        if (last + 1 - first > longest) longest = last + 1 - first, extent = {first, last + 1};
      }
    }
    while (extent.begin < extent.end && !real(extent.begin)) ++extent.begin;
    while (extent.begin < extent.end && !real(extent.end - 1)) --extent.end;
    // Where padding sees the real tokens and itself, only the next row shows that it is padding.
    if (extent.end - extent.begin > 1 && extent.end < width_ && queries_ > 1 && real(extent.end) &&
        sees(row, extent.end, extent.end - 2) && !sees(row, extent.end, extent.end - 1)) {
      --extent.end;
    }
    if (extent.begin == extent.end) return extent;

    int64_t mutual = extent.begin;  // where the tokens that see each other end
    while (mutual < extent.end && sees(row, extent.begin, mutual)) ++mutual;
    const bool pairs = queries_ > 1;
    const bool causal = kind == Model::Kind::kDecoder, prefix_lm = kind == Model::Kind::kPrefixLm;
    if (prefix_lm && pairs) {
      extent.bidirectional = int(mutual - extent.begin);
    } else {
      mutual = causal && pairs ? extent.begin : extent.end;
    }
    for (int64_t query = extent.begin; query < (pairs ? extent.end : extent.begin + 1); ++query) {
      for (int64_t key = 0; key < width_; ++key) {
        const bool expected = key >= extent.begin && key < std::max(mutual, query + 1);
        if (sees(row, query, key) == expected) continue;
        refuse("attention_mask"_option, " of ", row_name(row),
               (expected ? " hides token " : " shows token "), key,
               (expected ? " from token " : " to token "), query,
               "; a mask may only mark padding at a row's edges, in the model's own ",
               causal      ? "causal"
               : prefix_lm ? "prefix"
                           : "bidirectional",
               " pattern");
      }
    }
    return extent;
  }

 private:
  // Adding this much to a score leaves its key no weight at all in float32.
  static constexpr double kHidden = -1000;

  bool sees(int64_t row, int64_t query, int64_t key) const {
    const int64_t line = (broadcast_ ? 0 : row) * queries_ + (queries_ > 1 ? query : 0);
    return tensor_.number(line * width_ + key) == visible_;
  }

  const Tensor& tensor_;
  int64_t width_, queries_;
  bool broadcast_;
  double visible_;
};

// The part of the row that is left after stripping `pad` from both edges.
Extent trim(const Tensor& ids, int64_t row, int64_t width, int32_t pad) {
  Extent extent{0, width};
  while (extent.end > 0 && ids.integer(row * width + extent.end - 1) == pad) --extent.end;
  while (extent.begin < extent.end && ids.integer(row * width + extent.begin) == pad)
    ++extent.begin;
  return extent;
}

Extent by_length(const Tensor& ids, int64_t row, int64_t width, int64_t length, bool left,
                 std::optional<int32_t> pad) {
  if (length < 1 || length > width) {
    refuse("seq_len"_option, " of ", row_name(row), " is ", length, "; it must be from 1 to ",
           width);
  }
  if (ids && pad) {
    const Extent inner = trim(ids, row, width, *pad);
    const bool left_holds_pads = inner.begin >= width - length,
               right_holds_pads = inner.end <= length;
    if (left_holds_pads != right_holds_pads) left = left_holds_pads;
  }
  return left ? Extent{width - length, width} : Extent{0, length};
}

}  // namespace

std::vector<Extent> find_extents(const fg_batch& batch, int64_t rows, int64_t width,
                                 Model::Kind kind, const Options& options,
                                 const BatchFormat& format) {
  const Tensor ids(batch.input_ids, "input_ids"), lengths(batch.seq_len, "seq_len");
  std::vector<Extent> extents(rows, {0, width});
  if (lengths) {
    lengths.require_integers();
    if (!lengths.has_shape({rows}) && !lengths.has_shape({rows, 1})) {
      lengths.refuse_shape("[", rows, "] or [", rows, ", 1]");
    }
  }
  const auto from_lengths = [&](int64_t row) {
    std::optional<int32_t> pad = format.pad_token;
    if (!pad && !options.end_tokens.empty()) pad = options.end_tokens[0];
    return by_length(ids, row, width, lengths.integer(row), format.pads_left, pad);
  };
  if (const Tensor tensor(batch.attention_mask, "attention_mask"); tensor) {
    const Mask mask(tensor, rows, width);
    // A plain causal mask is right for right-padded rows too, so it cannot say where they end.
    const bool open_ended = lengths && kind == Model::Kind::kDecoder && tensor.rank() > 2;
    Extent masked = {};
    for (int64_t row = 0; row < rows; ++row) {
      if (row == 0 || !mask.is_broadcast()) masked = mask.extent(row, kind);
      Extent& extent = extents[row] = masked;
      if (open_ended && extent.begin == 0 && lengths.integer(row) < extent.end)
        extent = from_lengths(row);
    }
  } else if (lengths) {
    for (int64_t row = 0; row < rows; ++row) extents[row] = from_lengths(row);
  } else if (ids && format.pad_token && !options.is_end(*format.pad_token) && width > 0) {
    int64_t fewest_leading = width;
    for (int64_t row = 0; row < rows; ++row) {
      extents[row] = trim(ids, row, width, *format.pad_token);
      // A row that holds only the pad id may be a lone start token with the same id.
      fewest_leading = std::min(fewest_leading, extents[row].end ? extents[row].begin : 1);
    }
    if (format.bos_token == format.pad_token && fewest_leading == 1) {
      for (Extent& extent : extents)
        extent = extent.end ? Extent{extent.begin - 1, extent.end} : Extent{0, 1};
    }
  }
  for (Extent& extent : extents) {
    const int64_t excess =
        std::max<int64_t>(extent.end - extent.begin - format.max_input_tokens, 0);
    // Truncation keeps the end of a prompt, which is continued, and the start of a source.
    if (kind == Model::Kind::kDecoder || kind == Model::Kind::kPrefixLm) {
      extent.begin += excess;
      if (extent.bidirectional > 0)
        extent.bidirectional = int(std::max<int64_t>(extent.bidirectional - excess, 0));
    } else {
      extent.end -= excess;
      extent.dropped = excess;
    }
  }
  return extents;
}

}  // namespace fg
