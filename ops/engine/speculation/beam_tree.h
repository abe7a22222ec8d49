// Speculative decoding for beam search. A copy of the search runs a few steps ahead on a draft
// model's logits, and each step's beams form a level of a tree. One pass of the real model then
// answers every beam in the tree, and the real search uses a level if that has all of its beams.
#pragma once

#include <memory>
#include <vector>

#include "engine/batch.h"
#include "engine/input.h"
#include "search/search.h"

namespace fg {

class BeamTree {
 public:
  // The first level will be the search's own beams, which have these tables.
  BeamTree(const Search& search, const std::vector<PageTable>& tables, const Input& input,
           const std::vector<TokenRange>& masked)
      : input_(input), masked_(masked), ahead_(search.copy()), next_tables_(tables) {}

  int levels() const { return int(levels_.size()); }

  // One step of the draft model. The second returns whether another may follow.
  void schedule_draft_step(Batch& batch, PagePool& pages);
  bool finish_draft_step(const Query* answers);

  // Feeds every beam of the tree to the real model.
  void schedule(Batch& batch, PagePool& pages);

  // Picks the answers for the search's beams from those to schedule(). Returns none if `level`
  // lacks one of the beams. Otherwise `tables` become theirs, with their last tokens in them.
  std::vector<Query> take_answers(int level, const Search& search, const Query* answers,
                                  std::vector<PageTable>& tables) const;

 private:
  struct Node {
    Tokens tokens;
    TokenSlot slot;  // of its last token
    Query query;
  };
  struct Level {
    std::vector<Node> nodes;
    std::vector<PageTable> tables;
  };

  // Makes a level of the beams that the copy has now.
  void add_level(PagePool& pages);
  void schedule_levels(Batch& batch, int first) const;

  const Input& input_;
  const std::vector<TokenRange>& masked_;
  std::unique_ptr<Search> ahead_;
  std::vector<PageTable> next_tables_;  // of the copy's beams; empty once they are a level
  std::vector<Level> levels_;
};

}  // namespace fg
