#include "engine/stepper.h"

#include <algorithm>
#include <utility>

#include "common/error.h"
#include "cpu/memory.h"

namespace fg {
namespace {

// Products reach their peak long before this many rows, so more would only take memory.
constexpr int kMaxLiveRows = 256;
// Tokens per step, which bound the activations' memory and the stall for running requests.
constexpr int kPromptBudget = 512, kSourceBudget = 1024;
constexpr size_t kMaxStaticPrompts = 4;

CacheShape shape_of(const std::optional<Stack>& stack, bool all_layers) {
  return stack ? stack->cache_shape(all_layers ? int(stack->layers.size()) : 1) : CacheShape();
}

}  // namespace

Stepper::Stepper(const Model& model, Backend& backend)
    : model_(model),
      derived_(model, backend),
      transformer_(model, backend, &derived_),
      guesser_(backend, derived_),
      pages_(backend, shape_of(model.decoder, true)),
      encoder_pages_(backend, shape_of(model.encoder, false)),
      budget_(backend, pages_, encoder_pages_),
      most_live_(kMaxLiveRows) {}

const Stepper::StaticPrompt* Stepper::find_static_prompt(const Tokens& tokens) const {
  for (const StaticPrompt& known : static_prompts_) {
    if (known.tokens == tokens) return &known;
  }
  return nullptr;
}

bool Stepper::admit(RequestQueue& waiting) {
  if (waiting.empty()) return false;
  const size_t before = live_.size();
  int rows = 0, source_tokens = 0;
  int64_t prompt_tokens = 0;
  Need total;
  const Tokens* being_computed = nullptr;
  const auto count = [&](const Live& live) {
    const Options& options = live.request->job->options;
    const int64_t fed = live.decoding ? live.decoding->fed() : 0;
    const int64_t shared = options.static_prompt.size();
    const int64_t unfed = live.request->input.prompt.size() - std::max(fed, shared);
    rows += options.rows();
    total = total + live.need;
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
    const Need need = budget_.need(request);
    const int length = request.input.source_length;
    const bool fits = rows + options.rows() <= kMaxLiveRows && live_.size() < most_live_ &&
                      prompt_tokens < kPromptBudget &&
                      (source_tokens == 0 || source_tokens + length <= kSourceBudget) &&
                      budget_.admits(total + need);
    if (!fits && !live_.empty()) break;
    if (being_computed && *being_computed == options.static_prompt) break;  // it can share soon
    source_tokens += length;
    live_.push_back({waiting.front(), need});
    count(live_.back());
  }
  return live_.size() > before;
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
    } catch (const Error&) {
      live->error = std::current_exception();
    }
  }
}

void Stepper::make_room(std::list<Live>::iterator first) {
  const size_t affected = std::distance(first, live_.end());
  for (auto live = first; live != live_.end(); ++live) {
    live->decoding = nullptr;
    live->set_back = true;
  }
  transformer_.release_memory();
  most_live_ = std::max<size_t>(live_.size() - (affected + 1) / 2, 1);
  if (live_.size() == 1 && static_prompts_.empty()) live_.front().error = std::current_exception();
  static_prompts_.clear();
  cpu::release_spare_blocks();  // what ran out may have been the host's heap
}

void Stepper::step() {
  // A failed pass spoils the cache of every request in it. Newcomers first have passes of their
  // own.
  auto spoiled = std::find_if(live_.begin(), live_.end(), [](Live& live) { return !live.started; });
  try {
    if (spoiled != live_.end()) start_newcomers();
    spoiled = live_.begin();
    if (budget_.exhausted()) throw std::bad_alloc();
    decode();
  } catch (const std::exception& error) {
    if (status_of(error) == FG_NO_MEMORY) return make_room(spoiled);
    for (; spoiled != live_.end(); ++spoiled) spoiled->error = std::current_exception();
  }
}

bool Stepper::report(Live& live) {
  Request& request = *live.request;
  JobState& job = *request.job;
  const auto lock = job.lock_results();
  if (!live.error) {
    job.steps += std::exchange(live.advanced, false);
    if (live.decoding) {
      const size_t before = request.results.token_count();
      live.decoding->report(request.results, request.values);
      if (request.results.token_count() > before) job.news.add_grown(request.index);
      if (!live.decoding->done()) return false;
    } else {
      request.values = std::move(live.encoded);
    }
  }
  request.error = live.error;
  request.done = true;
  job.news.add_ended(request.index);
  --job.unfinished;
  ++most_live_;
  return true;
}

int Stepper::publish(RequestQueue& waiting) {
  int ended = 0;
  try {
    for (Live& live : live_) {
      if (!live.request->done && !live.error && !live.set_back) ended += report(live);
    }
  } catch (const std::bad_alloc&) {
    make_room(live_.begin());
  }
  for (auto live = live_.rbegin(); live != live_.rend(); ++live) {
    if (live->request->done) continue;
    try {
      if (live->set_back && !live->error) waiting.push_front(live->request);
    } catch (const std::bad_alloc&) {
      live->error = std::current_exception();
    }
    if (live->error) ended += report(*live);
  }
  drop_done();
  if (live_.empty() && waiting.empty()) most_live_ = kMaxLiveRows;
  return ended;
}

void Stepper::drop_done() {
  live_.remove_if([](const Live& live) {
    return live.request->done || live.set_back || live.request->job->parked;
  });
  if (live_.empty()) transformer_.release_memory();
}

}  // namespace fg
