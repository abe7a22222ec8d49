#include "api/padded_batch.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include "api/padding.h"

namespace fg {
namespace {

// Checks the tensors that set the batch's size, and returns [rows, width].
std::pair<int64_t, int64_t> measure(const Tensor& ids, const Tensor& states, int width) {
  if (ids) {
    ids.require_integers();
    if (ids.rank() != 2) ids.refuse_shape("[batch, length]");
  }
  // In a graph, Paddle leaves out a tensor that has no elements.
  if (!states && !ids) return {0, 0};
  if (!states) return {ids.dim(0), ids.dim(1)};
  states.require_dtype({FG_FLOAT32}, "float32");
  if (states.rank() != 3 || states.dim(2) != width) {
    states.refuse_shape("[batch, length, ", width, "]");
  }
  if (ids && !ids.has_shape({states.dim(0), states.dim(1)})) {
    ids.refuse_shape("[", states.dim(0), ", ", states.dim(1), "], as ", "encoder_output"_option,
                     " is");
  }
  return {states.dim(0), states.dim(1)};
}

std::vector<uint64_t> read_seeds(const Tensor& seed, int64_t rows) {
  std::vector<uint64_t> seeds(rows);
  if (!seed) {
    std::random_device entropy;
    std::iota(seeds.begin(), seeds.end(), uint64_t(entropy()) << 32 | entropy());
    return seeds;
  }
  seed.require_integers();
  if (seed.size() != 1 && seed.size() != rows)
    seed.refuse_shape("one value, or one per row: ", rows);
  for (int64_t row = 0; row < rows; ++row) {
    seeds[row] = seed.size() == 1 ? uint64_t(seed.integer(0)) + row : uint64_t(seed.integer(row));
  }
  return seeds;
}

Tokens read_prefix(const Tensor& prefix, int64_t row, int64_t rows, const BatchFormat& format) {
  if (!prefix) return {};
  prefix.require_integers();
  if (prefix.rank() != 2 || (prefix.dim(0) != rows && prefix.dim(0) != 1)) {
    prefix.refuse_shape("[", rows, ", length]");
  }
  const int64_t width = prefix.dim(1), first = prefix.dim(0) == 1 ? 0 : row * width;
  if (width > kMaxLength) prefix.refuse_shape("at most ", kMaxLength, " tokens wide");
  const auto pads = [&](int64_t token) { return token < 0 || token == format.prefix_pad_token; };
  int64_t length = 0;
  while (length < width && !pads(prefix.integer(first + length))) ++length;
  return prefix.ids(first, length);
}

// If a truncated source ended with the closing tokens, they replace the last ones that it kept.
// `source_end` is the index in `ids` at which the whole source ended.
void keep_closing_tokens(Tokens& kept, const Tensor& ids, int64_t source_end,
                         const Tokens& closing) {
  const int64_t count = closing.size();
  if (count < int64_t(kept.size()) && ids.ids(source_end - count, count) == closing) {
    std::copy(closing.begin(), closing.end(), kept.end() - count);
  }
}

// A lower bound on the size of the results, known before anything is generated.
double sure_result_bytes(int64_t rows, int64_t width, const Model& model, const Options& options,
                         const BatchFormat& format) {
  if (options.task == Task::kEncode) return 4. * rows * width * model.hidden_size;
  const bool whole = format.full_length || options.end_tokens.empty();
  const int steps =
      std::min({whole ? kMaxLength : options.min_new_tokens + 1, options.max_new_tokens,
                model.decoder ? model.decoder->max_positions : 0});
  // Each sequence is held twice: as a Hypothesis, and as a part of the output tensor.
  return double(rows) * options.num_return_sequences * (sizeof(Hypothesis) + 8. * steps);
}

}  // namespace

std::pair<Job, PaddedResults> submit_padded(Engine& engine, const Json& options_json,
                                            const Json& layout_json, const fg_batch& batch) {
  const Model& model = engine.model();
  Options options = Options::parse(options_json, model.vocabulary());
  const BatchFormat format = BatchFormat::parse(layout_json, options);
  // Whoever loads a graph owns its weights. Naming a size for the cache promises to keep them.
  options.weights_are_fixed |= model.prefix_cache_bytes >= 0;
  if (format.slots != BatchFormat::Slots::kFlat) options.num_return_sequences = options.num_beams;

  const Tensor ids(batch.input_ids, "input_ids");
  const Tensor states(batch.encoder_output, format.embeddings ? "inputs_embeds" : "encoder_output");
  const int state_size = format.embeddings ? model.embedding_size : model.hidden_size;
  const std::pair<int64_t, int64_t> size = measure(ids, states, state_size);
  const int64_t rows = size.first, width = size.second;
  if (rows > kMaxInputs || width > kMaxLength) {
    (states ? states : ids)
        .refuse_shape("at most ", kMaxInputs, " rows of ", kMaxLength, " tokens");
  }
  if (width == 0 && rows > 0) {
    refuse(row_name(0).ids(), " is empty; it needs at least one token");
  }
  const std::vector<Extent> extents = find_extents(batch, rows, width, model.kind, options, format);
  const std::vector<uint64_t> seeds = read_seeds({batch.seed, "seed"}, rows);
  if (format.relative_length) options.max_new_tokens += int(width);

  check_result_bytes(sure_result_bytes(rows, width, model, options, format),
                     {"pass fewer rows, or lower ", "max_new_tokens"_option});

  std::deque<Tokens> storage;  // of one row
  const auto keep = [&](Tokens tokens) {
    const Tokens& kept = storage.emplace_back(std::move(tokens));
    return fg_ids{kept.data(), int64_t(kept.size())};
  };
  std::vector<int64_t> offsets;
  const auto read_row = [&](int64_t row) {
    storage.clear();
    const Extent& extent = extents[row];
    const int64_t first = row * width + extent.begin, length = extent.end - extent.begin;
    const auto cut = [&](const Tensor& tensor, bool may_broadcast = false) {
      if (!tensor) return Tokens();
      tensor.require_integers();
      if (tensor.has_shape({rows, width})) return tensor.ids(first, length);
      if (may_broadcast && tensor.has_shape({1, width})) return tensor.ids(extent.begin, length);
      tensor.refuse_shape("[", rows, ", ", width, "], as ", "input_ids"_option, " is");
    };
    Tokens tokens = cut(ids), positions = cut({batch.position_ids, "position_ids"}, true);
    if (extent.dropped) {
      keep_closing_tokens(tokens, ids, first + length + extent.dropped, format.closing_tokens);
    }
    if (format.last_token && !tokens.empty()) tokens.back() = *format.last_token;
    if (format.restart_positions && positions.empty() && length > 0) {
      positions.resize(length);
      std::iota(positions.begin(), positions.end() - 1, 0);
    }
    fg_input input = {};
    input.tokens = keep(std::move(tokens));
    input.positions = keep(std::move(positions));
    input.types = keep(cut({batch.token_type_ids, "token_type_ids"}, true));
    input.roles = keep(cut({batch.role_ids, "role_ids"}, true));
    input.prefix = keep(read_prefix({batch.prefix, "prefix"}, row, rows, format));
    if (states) {
      const float* values = static_cast<const float*>(states.data()) + first * state_size;
      (format.embeddings ? input.embeddings : input.encoder_output) = values;
      input.embedding_count = input.encoder_length = length;
    }
    input.seed = seeds[row];
    input.max_new_tokens = input.min_new_tokens = -1;
    input.bidirectional = extent.bidirectional;
    offsets.push_back(extent.begin);
    return input;
  };
  Job job = engine.submit(std::move(options), rows, read_row, kRowNoun);
  return {std::move(job), PaddedResults(format, width, model.hidden_size, std::move(offsets))};
}

}  // namespace fg
