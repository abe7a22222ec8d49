// Every beam search that the engine knows, as the few points in which they differ.
#pragma once

#include <cmath>
#include <vector>

namespace fg {

// Dividing a summed log-probability by ((offset + length) / base) ^ exponent gives a score.
struct LengthPenalty {
  int offset, base;
  double at(int length, double exponent) const {
    return std::pow(double(offset + length) / base, exponent);
  }
};

struct BeamRule {
  // Which candidates with an end token become finished hypotheses.
  enum class Ending {
    kInTopBeams,      // those among the best K
    kInTopOfTwice,    // the same, with only 2K candidates however many end tokens there are.
                      // Straight after a prefix, any but the best is lost, and so is its beam
    kAnywhere,        // any of the candidates
    kUntilFull,       // those before the first live candidate that finds no free beam
    kKeepsItsBeam,    // those among the best K; they stay in the pool and compete there
    kEmptiesItsBeam,  // those among the best K; nothing takes their place in this step
  };
  // When the search stops before the length limit. "Worst" is the worst finished score.
  enum class Stop {
    kAllEnded,              // no beam is alive
    kTopEnded,              // the best candidate has an end token
    kBeatsAliveAtLimit,     // one has finished, and worst > the best beam scored at the limit
    kBeatsAlive,            // K have finished, and worst > the best beam scored now
    kMatchesAlive,          // the same with >=
    kMatchesBestCandidate,  // K have finished, and worst >= the best candidate, ended or not
    kEnoughFinished,        // K * patience have finished; with exponent 0, a best candidate has
  };
  // What becomes of the beams that are alive at the end.
  enum class Leftovers {
    kFillEmptySlots,     // they follow the finished ones, unsorted, on any stop
    kCompeteAtLimit,     // at the length limit they compete with the finished ones
    kCompeteUnlessDone,  // the same, unless the stop test holds in that last step
    kEndAtLimit,  // in the last step every candidate counts as ended; before, they fill slots
  };

  // What the repetition penalty, n-gram blocking and bad sequences see, in every search.
  enum class History {
    kAll,            // the prompt and the new tokens
    kNewNgramsOnly,  // the same, but only n-grams that end in a new token are blocked
    kNewTokens,
  };

  bool has_groups() const { return ending != Ending::kKeepsItsBeam; }

  const char* name;
  bool penalises_length;
  LengthPenalty penalty, leftover_penalty;
  bool length_counts_prompt;
  bool edits_after_softmax;
  Ending ending;
  Stop stop;
  Leftovers leftovers;
  History history;
  bool has_early_stopping;
  bool draws;  // unless `deterministic`; and it returns the alive beams, unless `consider_end`
  bool greedy_with_one_beam;  // in its own library; callers then ask for greedy search instead
};

const std::vector<BeamRule>& beam_rules();

}  // namespace fg
