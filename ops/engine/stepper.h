// The live requests of one engine, and the step that moves them all. One thread uses it at a time.
#pragma once

#include <deque>
#include <list>
#include <memory>

#include "engine/decoding.h"
#include "engine/guesser.h"
#include "engine/memory_budget.h"
#include "engine/request.h"
#include "engine/transformer.h"

namespace fg {

using RequestQueue = std::deque<std::shared_ptr<Request>>;

class Stepper {
 public:
  Stepper(const Model& model, Backend& backend);

  // These touch what callers see, and need the engines' lock.
  bool admit(RequestQueue& waiting);  // whether it admitted any
  // Returns how many requests have ended. Those that the step set back return to `waiting`.
  int publish(RequestQueue& waiting);
  void drop_done();
  template <class Visit>
  void for_each_request(const Visit& visit) const {
    for (const Live& live : live_) visit(live.request);
  }
  bool idle() const { return live_.empty(); }

  // Encodes the newly admitted, then runs the decoder once. Errors go to the requests.
  void step();

  MemoryBudget& budget() { return budget_; }
  const Derived& derived() const { return derived_; }
  int64_t cache_bytes() const { return pages_.bytes_in_use(); }
  int64_t passes() const { return passes_; }
  int64_t tokens_computed() const { return tokens_computed_; }

 private:
  struct Live {
    std::shared_ptr<Request> request;
    Need need;
    std::unique_ptr<Decoding> decoding = nullptr;
    std::vector<float> encoded = {};  // the result of "encode"
    bool started = false, advanced = false;
    bool set_back = false;  // it starts again later, and gets the same tokens
    std::exception_ptr error = nullptr;
  };
  struct StaticPrompt {
    Tokens tokens;
    Track track;
  };

  const StaticPrompt* find_static_prompt(const Tokens& tokens) const;
  void keep_static_prompt(const Live& live);
  void start_newcomers();
  void encode(const std::vector<Live*>& sources, bool from_states);
  void decode();
  // Brings the results that readers see up to date. Returns whether the request has ended.
  bool report(Live& live);
  // Sets back the requests from `first` on, or fails one that ran out of memory alone.
  void make_room(std::list<Live>::iterator first);

  const Model& model_;
  Derived derived_;
  Transformer transformer_;
  Guesser guesser_;
  PageSource pages_, encoder_pages_;
  std::deque<StaticPrompt> static_prompts_;  // oldest first
  MemoryBudget budget_;
  std::list<Live> live_;
  size_t most_live_;  // lowered when memory runs out, and raised as requests end
  std::atomic<int64_t> passes_ = 0, tokens_computed_ = 0;
};

}  // namespace fg
