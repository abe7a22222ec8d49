#include "search/beam_rules.h"

namespace fg {

const std::vector<BeamRule>& beam_rules() {
  using E = BeamRule::Ending;
  using S = BeamRule::Stop;
  using L = BeamRule::Leftovers;
  using H = BeamRule::History;
  // clang-format off
  static const auto& rules = *new std::vector<BeamRule>{
    //               penalises         leftover counts edits                                                                                          early         greedy with
    // name          length    penalty penalty  prompt after  ending              stop                      leftovers              history            stop   draws  one beam
    {"transformers", true,     {0, 1}, {0, 1},  false, true,  E::kInTopBeams,     S::kMatchesAlive,         L::kEndAtLimit,        H::kAll,           true,  false, true},
    {"paddlenlp",    true,     {4, 6}, {5, 6},  false, true,  E::kInTopBeams,     S::kMatchesBestCandidate, L::kCompeteUnlessDone, H::kAll,           true,  false, true},
    {"v1",           false,    {0, 1}, {0, 1},  false, false, E::kKeepsItsBeam,   S::kAllEnded,             L::kCompeteAtLimit,    H::kAll,           false, false, false},
    {"v2",           true,     {6, 6}, {6, 6},  false, false, E::kAnywhere,       S::kBeatsAliveAtLimit,    L::kFillEmptySlots,    H::kAll,           false, false, false},
    {"v3",           true,     {4, 6}, {4, 6},  false, false, E::kInTopBeams,     S::kBeatsAlive,           L::kCompeteAtLimit,    H::kAll,           true,  false, false},
    {"opennmt",      false,    {0, 1}, {0, 1},  false, true,  E::kEmptiesItsBeam, S::kTopEnded,             L::kEndAtLimit,        H::kAll,           false, false, false},
    {"glm",          true,     {5, 6}, {5, 6},  true,  false, E::kUntilFull,      S::kMatchesAlive,         L::kCompeteUnlessDone, H::kNewNgramsOnly, false, true,  false},
    {"ctranslate2",  true,     {0, 1}, {0, 1},  false, false, E::kInTopOfTwice,   S::kEnoughFinished,       L::kEndAtLimit,        H::kNewTokens,     false, false, true},
  };
  // clang-format on
  return rules;
}

}  // namespace fg
