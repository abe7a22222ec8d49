// Random models, options and layouts. They are meant to be valid, so that one fault added to them
// gets past every other check.
#pragma once

#include "tests/fuzz/dice.h"

namespace fg::test {

inline Shape random_shape(Dice& dice) {
  Shape shape;
  shape.kind = dice.pick({"decoder", "decoder", "decoder", "encoder_decoder", "encoder_decoder",
                          "prefix_lm", "prefix_lm", "encoder"});
  shape.precision = dice.pick({"float32", "float32", "bfloat16", "float16", "int8", "int4"});
  shape.activation = dice.pick({"relu", "gelu", "gelu_tanh", "silu"});
  shape.norm = dice.pick({"layer", "rms"});
  shape.placement = dice.pick({"pre", "post", "parallel"});
  const bool large = dice.one_in(12);  // past one block of inputs, and with a screened head
  shape.layers = 1 + large;
  shape.kv_heads = dice.between(1, 2);
  shape.heads = shape.kv_heads * dice.between(1, 2);
  shape.head_size = dice.between(1, large ? 35 : 17);
  shape.hidden = dice.between(1, large ? 70 : 33);
  shape.embedding = dice.one_in(4) ? dice.between(1, 20) : shape.hidden;
  shape.ffn = dice.between(1, large ? 70 : 32);
  shape.vocabulary = large ? dice.between(1024, 1040) : dice.between(1, dice.one_in(5) ? 4 : 64);
  shape.positions = dice.between(dice.one_in(8) ? 1 : 24, 48);
  shape.types = dice.between(0, 2);
  shape.roles = dice.between(0, 2);
  shape.distance = dice.between(0, 3);
  shape.rotary = 2 * dice.between(0, shape.head_size / 2);
  for (bool* flag : {&shape.gated, &shape.biases, &shape.position_table, &shape.outer_norms}) {
    *flag = dice.one_in(2);
  }
  shape.inner_norms = dice.one_in(4);
  if (shape.kind != "decoder") return shape;
  if (dice.one_in(2)) (dice.one_in(2) ? shape.window : shape.tuned_prefix) = dice.between(1, 20);
  if (shape.rotary && !shape.types && dice.one_in(2)) shape.short_positions = dice.between(1, 12);
  return shape;
}

// An Object to which a field is added now and then.
class Settings : public Object {
 public:
  explicit Settings(Dice& dice) : dice_(dice) {}

  void maybe(const char* key, int value, int one_in = 5) {
    if (dice_.one_in(one_in)) fields.emplace_back(key, std::to_string(value));
  }
  void maybe(const char* key, std::initializer_list<const char*> values, int one_in = 5) {
    if (dice_.one_in(one_in)) fields.emplace_back(key, dice_.pick(values));
  }
  void maybe_flags(std::initializer_list<const char*> keys) {
    for (const char* key : keys) maybe(key, {"true", "true", "false"});
  }

  std::string ids(int bound, int least, int most) {
    std::string list;
    for (int i = dice_.between(least, most); i > 0; --i) {
      list += (list.empty() ? "" : ",") + std::to_string(dice_.below(bound));
    }
    return '[' + list + ']';
  }

 private:
  Dice& dice_;
};

inline void add_beam_options(Settings& options, Dice& dice) {
  const std::string rule =
      dice.pick({"transformers", "paddlenlp", "v1", "v2", "v3", "opennmt", "glm", "ctranslate2"});
  const int groups = rule != "v1" && dice.one_in(4) ? 2 : 1, beams = groups * dice.between(1, 3);
  options.name("beam_rule", rule);
  options.maybe("num_beams", beams, 1);
  options.maybe("num_beam_groups", groups, 1);
  options.maybe("num_return_sequences", dice.between(1, beams), 2);
  options.maybe("length_penalty", {"0.6", "1", "-2", "32", "-32"}, 2);
  options.maybe("diversity_rate", {"0.5", "-3", "1e6"});
  options.maybe("min_alternative_expansion_prob", {"0.05", "1"});
  if (rule == "v3" || rule == "transformers")
    options.maybe("early_stopping", {"true", "\"never\""});
  if (rule == "glm") options.maybe_flags({"consider_end", "deterministic"});
  if (rule == "ctranslate2") options.maybe("patience", {"0.5", "2", "64"}, 2);
}

inline Object random_options(Dice& dice, const Shape& shape, const std::string& task) {
  const int vocabulary = shape.vocabulary;
  const auto id = [&] { return int(dice.below(vocabulary)); };
  Settings options(dice);
  options.name("task", task);
  options.maybe("max_new_tokens", dice.between(2, dice.one_in(10) ? 20 : 4), 1);
  if (!shape.has_decoder()) return options;
  options.maybe("decoder_start_token_id", id(), 1);
  options.maybe("eos_token_id", {options.ids(vocabulary, 0, 3).c_str()}, 2);
  options.maybe("min_new_tokens", dice.between(0, 5));
  options.maybe("forced_bos_token_id", id(), 8);
  options.maybe("forced_eos_token_id", id());
  options.maybe("repetition_penalty", {"1.3", "0.5", "1e-6", "1e6"});
  options.maybe("no_repeat_ngram_size", dice.between(0, 3));
  options.maybe("suppress_tokens", {options.ids(vocabulary, 0, 4).c_str()});
  options.maybe("bad_words_ids", {('[' + options.ids(vocabulary, 1, 3) + ']').c_str()});
  options.maybe("invalid_slices", {('[' + options.ids(vocabulary + 1, 2, 2) + ']').c_str()});
  options.maybe("score_rule", {"\"sum\"", "\"paddlenlp\""});
  options.maybe_flags({"clamp_to_positions", "return_scores", "log_probs"});
  options.maybe("draft", {"\"auto\"", shape.precision[0] == 'i' ? "null" : "\"int4\""}, 3);
  if (shape.kind == "decoder") options.maybe("static_prompt", {options.ids(2, 0, 5).c_str()}, 8);
  if (task == "beam" || task == "alternatives") add_beam_options(options, dice);
  if (task == "greedy" || task == "sample") options.maybe("top_log_probs", dice.between(0, 20));
  if (task != "sample") return options;
  options.maybe("num_return_sequences", dice.between(1, 3), 3);
  options.maybe("temperature", {"0", "0.7", "1e-40", "1e6"}, 3);
  options.maybe("top_k", dice.between(0, 70), 2);
  options.maybe("top_p", {"0", "0.9", "1e-9", "1e-60", "0.999999"}, 2);
  options.maybe("min_p", {"0", "0.1", "1", "1e-60"}, 2);
  options.maybe_flags({"top_p_of_whole_mass"});
  return options;
}

inline std::string random_task(Dice& dice, const Shape& shape, bool padded) {
  if (!shape.has_decoder() || (shape.has_encoder() && dice.one_in(8))) return "encode";
  if (!padded && dice.one_in(5)) return dice.pick({"score", "forward"});
  return dice.pick({"greedy", "greedy", "sample", "sample", "beam", "beam", "alternatives"});
}

inline Object random_layout(Dice& dice, const Shape& shape, const std::string& task) {
  Settings layout(dice);
  layout.maybe("pad_token_id", 0, 2);
  layout.maybe("bos_token_id", 0);
  layout.maybe("last_token_id", int(dice.below(shape.vocabulary)));
  layout.maybe("prefix_pad_token_id", 0);
  layout.maybe("fill_token_id", 0);
  layout.maybe("max_input_tokens", dice.between(1, 4));
  layout.maybe("closing_token_ids", {"[1]", "[2, 0]"}, 2);
  layout.maybe("padding_side", {"\"left\"", "\"right\""}, 2);
  layout.maybe_flags({"relative_length", "full_length", "time_major"});
  if (!shape.has_encoder()) layout.maybe_flags({"restart_positions"});
  if (task == "beam") layout.maybe("slots", {"\"beams\"", "\"beams_and_alive\""}, 2);
  return layout;
}

}  // namespace fg::test
