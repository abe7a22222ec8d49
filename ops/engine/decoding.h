// A live request: its place in the cache and in its search, between the passes that it rides in.
#pragma once

#include <memory>
#include <vector>

#include "engine/batch.h"
#include "engine/input.h"
#include "engine/repeat.h"
#include "search/search.h"

namespace fg {

// How often a draft's guesses have been right of late. Left alone, it drifts back to hope.
class DraftRecord {
 public:
  double chance() const { return (right_ + 4.5) / (checked_ + 5); }
  void add(int right, int checked) {
    right_ = 0.9 * right_ + right;
    checked_ = 0.9 * checked_ + checked;
  }

 private:
  double right_ = 0, checked_ = 0;
};

class Decoding {
 public:
  Decoding(const Model& model, const Options& options, const Input& input);

  const Options& options() const { return options_; }
  bool done() const { return search_ ? search_->done() : fed() == int(prompt_.size()); }
  // How many positions of the decoder's sequence are in the cache.
  int fed() const { return tracks_[0].length(); }

  // For a prompt that starts with tokens whose keys and values exist already.
  void start_from(const Track& shared) { tracks_[0] = shared.fork(shared.length()); }
  Track share(int length) const { return tracks_[0].fork(length); }

  // Places for the keys and values of the encoder's output.
  void reserve_source(PageSource& pages, std::vector<Slot>& slots);

  // Adds this step's tokens: one per hypothesis, or as much of the prompt as the budget allows.
  void schedule(Batch& batch, PageSource& pages, int& prompt_budget);
  // Takes the answers. Returns whether any were due.
  bool absorb(const Batch& batch);

  // Guesses at the tokens after the next schedule()'s, which it then feeds as well.
  int next_rows() const;
  int room_for_guesses() const;
  Repeat find_repeat(int most) const;
  void set_guesses(Tokens guesses) { guesses_ = std::move(guesses); }
  const DraftRecord& draft_record() const { return draft_record_; }
  // One step of a draft, which adds a guess. The second returns whether another may follow.
  void schedule_draft(Batch& batch, PageSource& pages);
  bool absorb_draft(const Batch& batch);

  // Brings the reader's copy up to date; hands over the float results once it is done.
  void report(Results& results, std::vector<float>& values);

 private:
  void schedule_prompt(Batch& batch, PageSource& pages, int count);
  void schedule_hypotheses(Batch& batch, PageSource& pages);
  // Feeds the hypothesis's last token (0) and guesses (1 on), from number `first` to the last.
  void schedule_guesses(Batch& batch, PageSource& pages, int first);
  void attend_to_source(Batch& batch, int first_token) const;
  // The positions of the prompt and of the new tokens but the last.
  int settled() const;
  void take_answer(const Query* answers, int count);
  void ask_search(Batch& batch, int row, int token_index) const;
  void ask_for_top_log_probs(Batch& batch) const;
  void ask_about_target(Batch& batch, int position, int token_index);

  const Model& model_;
  const Options& options_;
  const Input& input_;
  std::unique_ptr<Search> search_;  // null for "score" and "forward"
  Tokens prompt_;                   // with the forced tokens that follow it
  Track source_;
  std::vector<Track> tracks_;  // one per hypothesis; one in all while the prompt is fed
  int first_query_ = 0, query_count_ = 0;

  Tokens guesses_;
  bool drafted_ = false;
  DraftRecord draft_record_;

  Tokens targets_;  // what follows each scored position
  int first_scored_ = 0;
  std::vector<float> values_;
};

}  // namespace fg
