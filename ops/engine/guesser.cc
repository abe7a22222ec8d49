#include "engine/guesser.h"

#include <algorithm>

namespace fg {
namespace {

// A pass of about this many rows takes as long to compute as its weights take to arrive.
constexpr int kCheckedRows = 8;
// What one more row adds to a pass, as a share of a pass of one row.
constexpr double kRowCost = 0.05;

struct Plan {
  int guesses = 0;
  double speed = 1;  // tokens per time of a plain step
};

// Each guess is right with this chance if those before it were, and costs this share of a step.
Plan best_plan(double chance, double cost, int most) {
  Plan best;
  double all_right = 1, tokens = 1;
  for (int guesses = 1; guesses <= most; ++guesses) {
    tokens += all_right *= chance;
    const double speed = tokens / (1 + guesses * (cost + kRowCost));
    if (speed > best.speed) best = {guesses, speed};
  }
  return best;
}

}  // namespace

int Guesser::plan(Decoding& rider, int most, const Draft*& draft) {
  const Options& options = rider.options();
  most = std::min(most, rider.room_for_guesses());
  if (most == 0 || !options.guesses) return 0;

  const Repeat repeat = rider.find_repeat(most);
  // The longer the text has been repeating itself, the likelier it goes on.
  const double chance =
      repeat.matched / (repeat.matched + (options.task == Task::kSample ? 6. : 2.));
  const Plan copying = best_plan(chance, 0, int(repeat.following.size()));

  const std::optional<Precision> precision =
      options.draft ? options.draft : derived_.automatic_draft();
  const Draft* own = precision ? derived_.draft(*precision) : nullptr;
  Plan drafting;
  if (own && (!draft || draft == own)) {
    drafting = best_plan(rider.draft_record().chance(), own->cost, most);
    if (options.draft) drafting.guesses = std::max(drafting.guesses, 1);  // it was asked for
  }
  if (drafting.guesses > 0 && drafting.speed >= copying.speed) {
    draft = own;
    return drafting.guesses;
  }
  rider.set_guesses({repeat.following.begin(), repeat.following.begin() + copying.guesses});
  return 0;
}

void Guesser::guess(const std::vector<Decoding*>& riders, PageSource& pages) {
  int64_t rows = 0;
  for (const Decoding* rider : riders) rows += rider->next_rows();
  if (2 * rows > kCheckedRows) return;

  const Draft* draft = nullptr;
  std::vector<std::pair<Decoding*, int>> wanted;
  for (Decoding* rider : riders) {
    if (const int count = plan(*rider, int(kCheckedRows / rows) - 1, draft))
      wanted.emplace_back(rider, count);
  }
  if (draft && draft != drafting_with_)
    drafter_.emplace((drafting_with_ = draft)->model, backend_, nullptr);

  // The draft reads the real cache, and its own keys and values are overwritten by the check.
  while (!wanted.empty()) {
    Batch batch;
    for (const auto& [rider, count] : wanted) rider->schedule_draft(batch, pages);
    drafter_->embed(*draft->model.decoder, batch);
    drafter_->decode(batch);
    size_t kept = 0;
    for (const auto& [rider, count] : wanted) {
      if (rider->absorb_draft(batch) && count > 1) wanted[kept++] = {rider, count - 1};
    }
    wanted.resize(kept);
  }
}

}  // namespace fg
