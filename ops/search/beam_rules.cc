#include "search/beam_rules.h"

namespace fg {

const std::vector<BeamRule>& beam_rules() {
  using E = BeamRule::Ending;
  using S = BeamRule::Stop;
  using L = BeamRule::Leftovers;
  // clang-format off
  static const auto& rules = *new std::vector<BeamRule>{
    //               penalises       leftover counts edits                                                                     early
    // name          length  penalty penalty  prompt after  ending              stop                      leftovers              stopping
    {"transformers", true,   {0, 1}, {0, 1},  false, true,  E::kInTopBeams,     S::kMatchesAlive,         L::kEndAtLimit,        true},
    {"paddlenlp",    true,   {4, 6}, {5, 6},  false, true,  E::kInTopBeams,     S::kMatchesBestCandidate, L::kCompeteUnlessDone, true},
    {"v1",           false,  {0, 1}, {0, 1},  false, false, E::kKeepsItsBeam,   S::kAllEnded,             L::kCompeteAtLimit,    false},
    {"v2",           true,   {6, 6}, {6, 6},  false, false, E::kAnywhere,       S::kBeatsAliveAtLimit,    L::kFillEmptySlots,    false},
    {"v3",           true,   {4, 6}, {4, 6},  false, false, E::kInTopBeams,     S::kBeatsAlive,           L::kCompeteAtLimit,    true},
    {"opennmt",      false,  {0, 1}, {0, 1},  false, true,  E::kEmptiesItsBeam, S::kTopEnded,             L::kEndAtLimit,        false},
    {"glm",          true,   {5, 6}, {5, 6},  true,  false, E::kUntilFull,      S::kMatchesAlive,         L::kCompeteUnlessDone, false},
    {"ctranslate2",  true,   {0, 1}, {0, 1},  false, false, E::kInTopBeams,     S::kEnoughFinished,       L::kEndAtLimit,        false},
  };
  // clang-format on
  return rules;
}

}  // namespace fg
