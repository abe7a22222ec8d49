// Narrow copies of a model's weights, made when they are first needed and never stored.
#pragma once

#include <map>
#include <optional>

#include "engine/model.h"

namespace fg {

class Derived {
 public:
  Derived(const Model& model, Backend& backend) : model_(model), backend_(backend) {}

  // Null where the head is small or narrow already, or memory is short.
  const Screen* screen();

  // The model with its decoder in `precision` and the screen as its head; null if memory is short.
  const Model* draft(Precision precision);

  // What "auto" drafts with; nothing where that would not pay.
  static std::optional<Precision> automatic_draft(const Model& model);

  // The weights that one step reads.
  static int64_t step_bytes(const Model& model, bool with_head);

 private:
  const Model& model_;
  Backend& backend_;
  Buffer screen_memory_;
  bool screen_tried_ = false;
  std::optional<Screen> screen_;
  std::map<Precision, std::optional<Model>> drafts_;
};

}  // namespace fg
