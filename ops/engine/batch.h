// One pass's tokens from every live request, packed with no padding, as the host describes them.
#pragma once

#include <algorithm>
#include <vector>

#include "backend/backend.h"
#include "engine/cache.h"

namespace fg {

struct AttentionPlan {
  void open_group(int shared_keys) { groups.push_back({int32_t(rows.size()), 0, shared_keys}); }

  // Returns the first_run of rows that read this track.
  int add_runs(const Track& track) {
    runs.insert(runs.end(), track.runs().begin(), track.runs().end());
    return int(runs.size() - track.runs().size());
  }

  // The row reads the runs that were added last.
  void add_row(AttentionRow row) {
    row.runs = int32_t(runs.size()) - row.first_run;
    readers = !rows.empty() && rows.back().first_run == row.first_run ? readers + 1 : 1;
    most_readers = std::max(most_readers, readers);
    rows.push_back(row);
    ++groups.back().rows;
  }

  // Rows for the last `count` positions of the track. Each sees itself, all before it, and the
  // first `visible` positions.
  void add_sequence(const Track& track, int count, int visible) {
    open_group(track.length());
    const int first_run = add_runs(track);
    for (int position = track.length() - count; position < track.length(); ++position) {
      add_row({first_run, std::max(position + 1, visible), position});
    }
  }

  std::vector<Run> runs;
  std::vector<AttentionRow> rows;
  std::vector<AttentionGroup> groups;
  int readers = 0, most_readers = 0;  // of the last runs, and of any
};

struct TokenInput {
  int32_t token, position, type, role;
};

struct Batch {
  int size() const { return int(tokens.size()); }

  void add(const TokenInput& input, const Slot& slot) {
    tokens.push_back(input.token);
    positions.push_back(input.position);
    types.push_back(input.type);
    roles.push_back(input.role);
    slots.push_back(slot);
  }

  // Asks a question of a token's logits.
  Query& ask(int token_index) {
    asked.push_back(token_index);
    return queries.emplace_back();
  }

  std::vector<int32_t> tokens, positions, types, roles;
  std::vector<Slot> slots;
  AttentionPlan self, cross;
  std::vector<int32_t> asked;
  std::vector<Query> queries;
};

}  // namespace fg
