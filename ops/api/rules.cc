// Describes the engine's rules and limits as JSON, so that Python need not repeat them.

#include "api/last_error.h"
#include "common/error.h"
#include "common/machine.h"
#include "engine/model.h"
#include "search/options.h"

namespace fg {
namespace {

std::string quoted(const char* name) { return text('"', name, '"'); }

template <class Items, class Write>
std::string comma_separated(const Items& items, const Write& write) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ",") + write(item);
  return list;
}

std::string describe(const BeamRule& rule) {
  // clang-format off
  return text(std::boolalpha, quoted(rule.name),
              R"(:{"penalises_length":)", rule.penalises_length,
              R"(,"has_early_stopping":)", rule.has_early_stopping,
              R"(,"has_groups":)", rule.has_groups(),
              R"(,"draws":)", rule.draws,
              R"(,"greedy_with_one_beam":)", rule.greedy_with_one_beam,
              R"(,"sees_only_new_tokens":)", rule.history == BeamRule::History::kNewTokens, "}");
  // clang-format on
}

// For each precision, the precisions that its drafts may have.
std::string describe_drafts() {
  const std::vector<const char*> names = precision_names();
  int model = 0;
  return comma_separated(names, [&](const char* name) {
    std::vector<const char*> drafts;
    for (int draft = 0; draft < kPrecisions; ++draft) {
      if (suits_as_draft(Precision(draft), Precision(model))) drafts.push_back(names[draft]);
    }
    ++model;
    return text(quoted(name), ":[", comma_separated(drafts, quoted), "]");
  });
}

}  // namespace
}  // namespace fg

fg_status fg_rules(const char** json) {
  using namespace fg;
  return guarded([&] {
    thread_local std::string reply;
    // clang-format off
    reply = text(R"({"beam_rules":{)", comma_separated(beam_rules(), describe),
                 R"(},"drafts":{)", describe_drafts(),
                 R"(},"head_gains":[)", comma_separated(kHeadGains, quoted),
                 R"(],"limits":{"threads":)", kMaxThreads,
                 R"(,"length":)", kMaxLength,
                 R"(,"layers":)", kMaxLayers,
                 R"(,"heads":)", kMaxHeads,
                 R"(,"head_size":)", kMaxHeadSize,
                 R"(,"width":)", kMaxWidth,
                 R"(,"tuned_prefix":)", kMaxTunedPrefix,
                 R"(,"rows":)", kMaxRows,
                 R"(,"top_log_probs":)", kMaxTopLogProbs, "}}");
    // clang-format on
    *json = reply.c_str();
  });
}
