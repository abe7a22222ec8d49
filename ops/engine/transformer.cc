#include "engine/transformer.h"

#include <algorithm>

namespace fg {
namespace {

// Logits exist for at most this many rows at a time.
constexpr int kHeadRows = 128;
// Screening computes a panel of the real head for each contender of each row, so it pays only for
// few contenders.
constexpr int kMaxScreenedContenders = 64;

}  // namespace

template <class T>
Device<T> Transformer::upload(const std::vector<T>& values) {
  if (uploads_used_ == uploads_.size()) uploads_.emplace_back();
  Buffer& buffer = uploads_[uploads_used_++];
  const size_t bytes = values.size() * sizeof(T);
  if (buffer.bytes < bytes) buffer = backend_.allocate(std::max<size_t>(2 * bytes, 4096));
  backend_.upload(values.data(), buffer.as<std::byte>(), bytes);
  return buffer.as<T>();
}

AttentionTables Transformer::upload(const AttentionPlan& plan) {
  return {upload(plan.spans), upload(plan.rows), upload(plan.groups), int(plan.groups.size()),
          plan.most_readers};
}

Rows Transformer::rows(Buffer& buffer, int count, int width) {
  // The stride is an odd number of cache lines, so that a column's values do not compete for one
  // cache set.
  const int64_t stride = (divide_up(width, kPanel) | 1) * kPanel;
  const size_t bytes = count * stride * sizeof(float);
  if (buffer.bytes < bytes) buffer = backend_.allocate(bytes);
  return {buffer.as<float>(), count, width, stride};
}

void Transformer::multiply(Product product) {
  product.coarse_rows = model_.coarse_rows;
  backend_.multiply(product);
}

void Transformer::release_memory() {
  for (Buffer* buffer : {&hidden_buffer_, &projected_buffer_, &attended_buffer_, &inner_buffer_,
                         &angles_buffer_, &logits_buffer_}) {
    *buffer = {};
  }
}

void Transformer::start_pass(int count) {
  backend_.start_pass();
  uploads_used_ = 0;
  hidden_ = rows(hidden_buffer_, count, model_.hidden_size);
}

void Transformer::embed(const Stack& stack, const Batch& batch) {
  start_pass(batch.size());
  const bool projects = bool(stack.project_in.matrix.data);
  const Rows words = projects ? rows(inner_buffer_, batch.size(), model_.embedding_size) : hidden_;
  backend_.embed(stack.embedding, upload(batch.tokens), stack.embedding_scale, words);
  if (projects) multiply({words, hidden_, stack.project_in});
  const auto add = [&](const Rows& table, const std::vector<int32_t>& indices) {
    if (table.count) backend_.gather(table, upload(indices), true, hidden_);
  };
  add(stack.positions, batch.positions);
  add(stack.types, batch.types);
  add(stack.roles, batch.roles);
  if (stack.embedding_norm.weight) backend_.normalise(stack.embedding_norm, hidden_);
}

void Transformer::load_states(const float* states, int count) {
  start_pass(count);
  const size_t width = model_.hidden_size;
  for (int i = 0; i < count; ++i) {
    const Device<std::byte> row{reinterpret_cast<std::byte*>(hidden_.rows(i, 1).data.address)};
    backend_.upload(states + i * width, row, width * sizeof(float));
  }
}

void Transformer::run_layers(const Stack& stack, const Batch& batch, bool keep_cache) {
  const int count = batch.size(), width = stack.attention_width(), keys = stack.key_width();
  const Rows qkv = rows(projected_buffer_, count, width + 2 * keys);
  const Rows queries = qkv.columns(0, width);
  const Rows attended = rows(attended_buffer_, count, width);
  const Rows inner = rows(inner_buffer_, count, stack.ffn_size);
  const Device<Slot> slots = upload(batch.slots);
  const CacheShape cache = stack.cache_shape(keep_cache ? int(stack.layers.size()) : 1);
  Attention cross{queries, attended, cache, 0, upload(batch.cross), stack.attention_scale};
  Attention self = cross;
  self.tables = upload(batch.self);
  self.relative_bias = stack.relative_bias;
  self.relative_distance = stack.relative_distance;
  Rows angles;
  if (stack.rotary_size) {
    angles = rows(angles_buffer_, count, stack.rotary_size);
    backend_.angles(stack.rotary_frequencies, upload(batch.positions), angles);
  }

  // A sublayer reads the residual stream and adds to it, with its norm before or after.
  const bool post = stack.norm_placement == NormPlacement::kPost;
  const bool parallel = stack.norm_placement == NormPlacement::kParallel;
  const auto reading = [&](const Norm& norm, const Linear& linear, const Rows& out,
                           const Linear& next) {
    Product product{hidden_, out, linear, post ? Norm() : norm};
    product.next = &next.matrix;
    return product;
  };
  const auto add = [&](const Rows& in, const Linear& linear, const Norm& norm, const Linear& next) {
    Product product{in, hidden_, linear};
    product.add_to_out = true;
    product.next = &next.matrix;
    multiply(product);
    if (post) backend_.normalise(norm, hidden_);
  };

  for (const Layer& layer : stack.layers) {
    const bool crosses = bool(layer.cross_query.matrix.data);
    const Linear& ffn = parallel ? layer.down : layer.up;
    Product up = reading(layer.ffn_norm, layer.up, inner, parallel ? layer.qkv : layer.down);
    up.activation = stack.activation;
    up.gated = stack.gated;
    if (parallel) multiply(up);

    multiply(reading(layer.attention_norm, layer.qkv, qkv, layer.attention_out));
    const bool last = &layer == &stack.layers.back();
    if (last && keep_cache && batch.asked.empty()) {
      // In the middle of a prompt, nothing reads the last layer but its keys and values.
      if (angles.count) backend_.rotate(angles, stack.head_size, qkv.columns(width, keys));
      return backend_.store(qkv.columns(width, 2 * keys), cache, self.layer, slots);
    }
    backend_.attend_to_self(self, angles, slots);
    add(attended, layer.attention_out, layer.attention_norm, crosses ? layer.cross_query : ffn);

    if (crosses) {
      multiply(reading(layer.cross_norm, layer.cross_query, queries, layer.cross_out));
      backend_.attend(cross);
      add(attended, layer.cross_out, layer.cross_norm, ffn);
    }

    if (!parallel) multiply(up);
    const Layer* following = &layer + 1;
    add(inner, layer.down, layer.ffn_norm,
        last       ? layer.down
        : parallel ? following->up
                   : following->qkv);
    if (keep_cache) cross.layer = ++self.layer;
  }
}

void Transformer::encode(const Batch& batch) {
  const Stack& stack = *model_.encoder;
  run_layers(stack, batch, false);
  if (stack.final_norm.weight) backend_.normalise(stack.final_norm, hidden_);
}

void Transformer::read_states(int first, int count, float* host) {
  backend_.download(hidden_.rows(first, count), host);
}

void Transformer::store_cross_keys(const std::vector<Slot>& slots) {
  const Stack& stack = *model_.decoder;
  const int layers = int(stack.layers.size());
  const Rows keys_values = rows(projected_buffer_, hidden_.count, 2 * stack.key_width());
  const Device<Slot> places = upload(slots);
  for (int i = 0; i < layers; ++i) {
    multiply({hidden_, keys_values, stack.layers[i].cross_keys_values});
    backend_.store(keys_values, stack.cache_shape(layers), i, places);
  }
}

void Transformer::decode(Batch& batch) {
  run_layers(*model_.decoder, batch, true);
  answer(batch);
}

void Transformer::answer(Batch& batch) {
  const Head& head = model_.head;
  const Device<int32_t> asked = upload(batch.asked);
  for (int first = 0, total = int(batch.asked.size()); first < total; first += kHeadRows) {
    const int count = std::min(kHeadRows, total - first);
    Rows states = rows(attended_buffer_, count, model_.hidden_size);
    backend_.gather(hidden_, asked + first, false, states);
    Norm norm = model_.decoder->final_norm;
    if (head.transform.matrix.data) {
      const Rows transformed = rows(inner_buffer_, count, model_.embedding_size);
      multiply({states, transformed, head.transform, norm, 1, head.activation});
      states = transformed;
      norm = head.norm;
    }
    const Rows logits = rows(logits_buffer_, count, model_.vocabulary());
    Query* queries = batch.queries.data() + first;
    const bool few = std::all_of(queries, queries + count, [](const Query& query) {
      return query.contenders() > 0 && query.contenders() <= kMaxScreenedContenders;
    });
    const Screen* screen = few && derived_ ? derived_->screen() : nullptr;
    Product product{states, logits, head.output, norm, head.scale};
    product.coarse_rows = model_.coarse_rows;
    backend_.select(product, screen, queries);
  }
}

}  // namespace fg
