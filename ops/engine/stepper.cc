#include "engine/stepper.h"

#include <algorithm>
#include <utility>

namespace fg {
namespace {

// Products reach their peak long before this many rows, so more would only take memory.
constexpr int kMaxLiveRows = 256;
// Tokens per step, which bound the activations' memory and the stall for running requests.
constexpr int kPromptBudget = 512, kSourceBudget = 1024;
// Requests are admitted while the cache that they are likely to need stays below this. A length
// limit is often far above what is generated, so it counts only up to kLikelyNewTokens.
constexpr int64_t kCacheBudget = int64_t(2) << 30;
constexpr int kLikelyNewTokens = 256;
constexpr size_t kMaxStaticPrompts = 4;

CacheShape shape_of(const std::optional<Stack>& stack, bool all_layers) {
  return stack ? stack->cache_shape(all_layers ? int(stack->layers.size()) : 1) : CacheShape();
}

}  // namespace

Stepper::Stepper(const Model& model, Backend& backend)
    : model_(model),
      derived_(model, backend),
      transformer_(model, backend, &derived_),
      guesser_(model, backend, derived_),
      pages_(backend, shape_of(model.decoder, true)),
      encoder_pages_(backend, shape_of(model.encoder, false)) {}

int64_t Stepper::expected_bytes(const Request& request) const {
  const Input& input = request.input;
  const Options& options = request.job->options;
  const int64_t own_prompt = input.prompt.size() - options.static_prompt.size();
  const int64_t shared = input.source_length + own_prompt + input.prefix.size();
  const int64_t each = divide_up(std::min(input.max_new_tokens, kLikelyNewTokens), kPageTokens);
  return (divide_up(shared, kPageTokens) + options.rows() * each) * pages_.page_bytes();
}

const Stepper::StaticPrompt* Stepper::find_static_prompt(const Tokens& tokens) const {
  for (const StaticPrompt& known : static_prompts_) {
    if (known.tokens == tokens) return &known;
  }
  return nullptr;
}

void Stepper::admit(RequestQueue& waiting) {
  int rows = 0, source_tokens = 0;
  int64_t bytes = 0, prompt_tokens = 0;
  const Tokens* being_computed = nullptr;
  const auto count = [&](const Live& live) {
    const Options& options = live.request->job->options;
    const int64_t fed = live.decoding ? live.decoding->fed() : 0;
    const int64_t shared = options.static_prompt.size();
    const int64_t unfed = live.request->input.prompt.size() - std::max(fed, shared);
    rows += options.rows();
    bytes += live.expected_bytes;
    prompt_tokens += std::max<int64_t>(unfed, 0);
    if (fed < shared && !find_static_prompt(options.static_prompt)) {
      being_computed = &options.static_prompt;
    }
  };
  for (const Live& live : live_) count(live);

  for (; !waiting.empty(); waiting.pop_front()) {
    const Request& request = *waiting.front();
    if (request.done) continue;
    const Options& options = request.job->options;
    const int64_t needed = expected_bytes(request);
    const int length = request.input.source_length;
    const bool fits = rows + options.rows() <= kMaxLiveRows && bytes + needed <= kCacheBudget &&
                      prompt_tokens < kPromptBudget &&
                      (source_tokens == 0 || source_tokens + length <= kSourceBudget);
    if (!fits && !live_.empty()) break;
    if (being_computed && *being_computed == options.static_prompt) break;  // it can share soon
    source_tokens += length;
    live_.push_back({waiting.front(), needed});
    count(live_.back());
  }
}

void Stepper::encode(const std::vector<Live*>& sources, bool from_states) {
  if (sources.empty()) return;
  const bool runs_layers = !from_states || !model_.decoder;
  Batch batch;
  std::vector<Track> tracks;
  std::vector<float> states;
  for (const Live* live : sources) {
    const Input& input = live->request->input;
    states.insert(states.end(), input.states.begin(), input.states.end());
    if (!runs_layers) continue;
    Track& track = tracks.emplace_back();
    for (int i = 0; i < input.source_length; ++i) {
      batch.add({from_states ? 0 : input.source[i], i, 0, -1}, track.append(encoder_pages_));
    }
    batch.self.add_sequence(track, track.length(), track.length());
  }
  if (from_states) {
    transformer_.load_states(states.data(), int(states.size() / model_.hidden_size));
  } else {
    transformer_.embed(*model_.encoder, batch);
  }
  if (runs_layers) transformer_.encode(batch);
  tokens_computed_ += batch.size();

  std::vector<Slot> slots;
  int first = 0;
  for (Live* live : sources) {
    const int length = live->request->input.source_length;
    if (live->decoding) {
      live->decoding->reserve_source(pages_, slots);
    } else {
      live->encoded.resize(size_t(length) * model_.hidden_size);
      transformer_.read_states(first, length, live->encoded.data());
    }
    first += length;
  }
  if (!slots.empty()) transformer_.store_cross_keys(slots);
}

void Stepper::start_newcomers() {
  std::vector<Live*> sources[2][2];  // by whether they bring states, and whether they decode
  for (Live& live : live_) {
    if (std::exchange(live.started, true)) continue;
    const Request& request = *live.request;
    const Options& options = request.job->options;
    if (options.task != Task::kEncode) {
      live.decoding = std::make_unique<Decoding>(model_, options, request.input);
      if (const StaticPrompt* known = find_static_prompt(options.static_prompt)) {
        live.decoding->start_from(known->track);
      }
      if (live.decoding->done()) continue;
    }
    if (model_.encoder) sources[request.input.source.empty()][bool(live.decoding)].push_back(&live);
  }
  for (const bool from_states : {false, true}) {
    for (const std::vector<Live*>& group : sources[from_states]) encode(group, from_states);
  }
}

void Stepper::keep_static_prompt(const Live& live) {
  const Tokens& tokens = live.request->job->options.static_prompt;
  const int length = int(tokens.size());
  if (length == 0 || live.decoding->fed() < length || find_static_prompt(tokens)) return;
  if (static_prompts_.size() == kMaxStaticPrompts) static_prompts_.pop_front();
  static_prompts_.push_back({tokens, live.decoding->share(length)});
}

void Stepper::decode() {
  std::vector<Live*> riders;
  std::vector<Decoding*> decodings;
  for (Live& live : live_) {
    if (!live.decoding || live.decoding->done()) continue;
    riders.push_back(&live);
    decodings.push_back(live.decoding.get());
  }
  if (riders.empty()) return;
  guesser_.guess(decodings, pages_);
  Batch batch;
  int prompt_budget = kPromptBudget;
  for (Decoding* decoding : decodings) decoding->schedule(batch, pages_, prompt_budget);
  ++passes_;
  transformer_.embed(*model_.decoder, batch);
  transformer_.decode(batch);
  tokens_computed_ += batch.size();
  for (Live* live : riders) {
    try {
      keep_static_prompt(*live);
      live->advanced = live->decoding->absorb(batch);
    } catch (...) {
      live->error = std::current_exception();
    }
  }
}

void Stepper::step() {
  try {
    start_newcomers();
    decode();
  } catch (...) {
    // Out of memory in the middle of a pass: no request's cache can be trusted.
    for (Live& live : live_) live.error = std::current_exception();
  }
}

bool Stepper::publish() {
  bool any_ended = false;
  for (Live& live : live_) {
    Request& request = *live.request;
    if (request.done) continue;
    request.job->steps += std::exchange(live.advanced, false);
    try {
      if (!live.decoding) {
        request.values = std::move(live.encoded);
      } else if (!live.error) {
        live.decoding->report(request.results, request.values);
      }
    } catch (...) {
      live.error = std::current_exception();
    }
    if (live.error || !live.decoding || live.decoding->done()) {
      request.error = live.error;
      request.done = any_ended = true;
      --request.job->unfinished;
    }
  }
  drop_done();
  return any_ended;
}

void Stepper::drop_done() {
  live_.remove_if([](const Live& live) { return live.request->done; });
  if (live_.empty()) transformer_.release_memory();
}

}  // namespace fg
