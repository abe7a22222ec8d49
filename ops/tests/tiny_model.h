// A model with random weights and any combination of the spec's switches.
#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "include/fast_generation.h"
#include "tests/check.h"

#define OK(call) CHECK((call) == FG_OK, fg_error())

namespace fg::test {

inline fg_status open_on_cpu(const std::string& spec, const std::vector<fg_weight>& weights,
                             int threads, fg_engine** engine) {
  const fg_placement placement{"cpu", threads, nullptr, nullptr};
  return fg_engine_open(&placement, spec.c_str(), weights.data(), weights.size(), engine);
}

// A JSON object whose values are JSON already.
struct Object {
  template <class Value>
  void set(const std::string& key, const Value& value) {
    fields.emplace_back(key, text(value));
  }
  void name(const std::string& key, const std::string& value) { set(key, '"' + value + '"'); }

  std::string json() const {
    std::string out = "{";
    for (const auto& [key, value] : fields) {
      out.append(out.size() > 1 ? ",\"" : "\"").append(key).append("\":").append(value);
    }
    return out + '}';
  }

  std::vector<std::pair<std::string, std::string>> fields;
};

struct Spec {
  std::string json() const {
    Object whole = top;
    if (!encoder.fields.empty()) whole.fields.emplace_back("encoder", encoder.json());
    if (!decoder.fields.empty()) whole.fields.emplace_back("decoder", decoder.json());
    whole.fields.emplace_back("tensors", tensors.json());
    return whole.json();
  }

  Object top, encoder, decoder, tensors;
};

struct Shape {
  bool has_encoder() const { return kind == "encoder_decoder" || kind == "encoder"; }
  bool has_decoder() const { return kind != "encoder"; }

  std::string kind = "decoder", precision = "float32";
  std::string activation = "gelu", norm = "layer", placement = "pre";
  int layers = 2, heads = 4, kv_heads = 4, head_size = 6, hidden = 24, embedding = 24, ffn = 40;
  int vocabulary = 50, positions = 2000, types = 0, roles = 0, distance = 0, rotary = 4;
  bool gated = false, biases = false, position_table = false, outer_norms = false;
  // Only a decoder-only model has these three. The window is in its first layer.
  int window = 0, tuned_prefix = 0, short_positions = 0;
  bool inner_norms = false;
};

class TinyModel {
 public:
  explicit TinyModel(const Shape& shape) : shape(shape) {
    spec.top.set("format", 1);
    spec.top.name("precision", shape.precision);
    spec.top.name("kind", shape.kind);
    spec.top.set("hidden_size", shape.hidden);
    spec.top.set("embedding_size", shape.embedding);
    spec.top.set("head_scale", 1);
    spec.top.set("head_norm_epsilon", 0);
    if (shape.has_encoder()) add_stack(spec.encoder, "encoder.", false);
    if (!shape.has_decoder()) return;
    spec.top.set("masked_tokens", shape.outer_norms ? "[0]" : "[]");
    add_stack(spec.decoder, "decoder.", shape.has_encoder());
    if (shape.embedding != shape.hidden)
      add_linear("head.transform", shape.hidden, shape.embedding);
    add_linear("head", shape.embedding, shape.vocabulary);
  }

  const Shape shape;
  Spec spec;
  std::vector<fg_weight> weights;  // each in a block of its own, whose ends a sanitizer guards

 private:
  float* add(const std::string& name, std::vector<float> values) {
    spec.tensors.set(name, weights.size());
    std::vector<float>& kept = storage_.emplace_back(std::move(values));
    weights.push_back({kept.data(), int64_t(kept.size() * sizeof(float))});
    return kept.data();
  }

  void add_table(const std::string& name, int count) {
    if (count > 0) add(name, random_floats(count));
  }

  void add_matrix(const std::string& name, int inputs, int outputs, bool vocabulary) {
    const std::vector<float> values = random_floats(inputs * outputs, 0.25);
    const fg_matrix matrix{"",
                           shape.precision.c_str(),
                           values.data(),
                           inputs,
                           outputs,
                           4 * outputs,
                           4,
                           vocabulary,
                           nullptr,
                           nullptr};
    int64_t bytes = 0;
    OK(fg_packed_bytes(&matrix, &bytes));
    OK(fg_pack(&matrix, add(name, std::vector<float>(bytes / 4))));
  }

  void add_linear(const std::string& name, int inputs, int outputs) {
    add_matrix(name + ".weight", inputs, outputs, name == "head");
    if (shape.biases) add_table(name + ".bias", outputs);
  }

  void add_norm(const std::string& name) {
    add_table(name + ".weight", shape.hidden);
    if (shape.biases) add_table(name + ".bias", shape.hidden);
  }

  void add_layer(const std::string& layer, bool cross) {
    const int hidden = shape.hidden, width = shape.heads * shape.head_size;
    const int keys = shape.kv_heads * shape.head_size;
    add_norm(layer + "attention.norm");
    add_linear(layer + "attention.qkv", hidden, width + 2 * keys);
    add_linear(layer + "attention.out", width, hidden);
    if (shape.placement != "parallel") add_norm(layer + "ffn.norm");
    add_linear(layer + "ffn.up", hidden, shape.gated ? (shape.ffn + 15) / 16 * 32 : shape.ffn);
    add_linear(layer + "ffn.down", shape.ffn, hidden);
    if (shape.inner_norms) {
      add_table(layer + "attention.q_norm.weight", shape.head_size);
      add_table(layer + "attention.k_norm.weight", shape.head_size);
      add_norm(layer + "attention.out_norm");
      add_norm(layer + "ffn.out_norm");
    }
    if (!cross) return;
    add_norm(layer + "cross.norm");
    add_linear(layer + "cross.q", hidden, width);
    add_linear(layer + "cross.kv", hidden, 2 * keys);
    add_linear(layer + "cross.out", width, hidden);
  }

  void add_stack(Object& stack, const std::string& name, bool cross) {
    const int vocabulary = shape.has_decoder() ? shape.vocabulary : 0;
    for (const auto& [key, value] : {std::pair("layers", shape.layers),
                                     {"heads", shape.heads},
                                     {"kv_heads", shape.kv_heads},
                                     {"head_size", shape.head_size},
                                     {"ffn_size", shape.ffn},
                                     {"vocab_size", vocabulary},
                                     {"max_positions", shape.positions},
                                     {"types", shape.types},
                                     {"roles", shape.roles},
                                     {"relative_distance", shape.distance},
                                     {"rotary_size", shape.rotary},
                                     {"window", shape.window},
                                     {"tuned_prefix", shape.tuned_prefix},
                                     {"short_positions", shape.short_positions},
                                     {"embedding_scale", 1}}) {
      stack.set(key, value);
    }
    stack.name("activation", shape.activation);
    stack.name("norm", shape.norm);
    stack.name("norm_placement", shape.placement);
    stack.set("gated", shape.gated ? "true" : "false");
    stack.set("windowed_layers", shape.window ? "[0]" : "[]");
    for (const char* key : {"qk_norms", "output_norms"})
      stack.set(key, shape.inner_norms ? "true" : "false");
    stack.set("attention_scale", 0.4);
    stack.set("norm_epsilon", 1e-5);

    if (vocabulary) add_matrix(name + "embedding", shape.embedding, vocabulary, true);
    if (vocabulary && shape.embedding != shape.hidden) {
      add_linear(name + "project_in", shape.embedding, shape.hidden);
    }
    add_table(name + "positions", shape.position_table * shape.positions * shape.hidden);
    add_table(name + "types", shape.types * shape.hidden);
    add_table(name + "roles", shape.roles * shape.hidden);
    add_table(name + "relative_bias", shape.distance ? shape.heads * (2 * shape.distance + 1) : 0);
    add_table(name + "rotary_frequencies", shape.rotary / 2 * (shape.short_positions ? 2 : 1));
    add_table(name + "tuned_prefix",
              shape.layers * shape.tuned_prefix * 2 * shape.kv_heads * shape.head_size);
    if (shape.outer_norms) add_norm(name + "embedding_norm"), add_norm(name + "final_norm");
    for (int i = 0; i < shape.layers; ++i) add_layer(text(name, "layers.", i, "."), cross);
  }

  std::deque<std::vector<float>> storage_;
};

}  // namespace fg::test
