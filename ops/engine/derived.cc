#include "engine/derived.h"

namespace fg {
namespace {

// Below this, a head costs less than the passes that screen it.
constexpr int kMinScreenedVocabulary = 1024;
// Below this, the weights stay in the processor's caches and reading fewer of them gains little.
constexpr int64_t kMinDraftedBytes = 32 << 20;

// Calls visit(matrix) for each that a decoder step multiplies by, but for the head's.
template <class AnyModel, class Visit>
void for_step_matrices(AnyModel& model, const Visit& visit) {
  for (auto& layer : model.decoder->layers) {
    for (auto* linear : {&layer.qkv, &layer.attention_out, &layer.cross_query, &layer.cross_out,
                         &layer.up, &layer.down}) {
      if (linear->matrix.data) visit(linear->matrix);
    }
  }
}

// The weight of the last norm before the head.
Device<float> head_gain(const Model& model) {
  const Stack& decoder = *model.decoder;
  if (model.head.transform.matrix.data) return model.head.norm.weight;
  if (decoder.final_norm.weight) return decoder.final_norm.weight;
  return decoder.layers.back().ffn_norm.weight;
}

}  // namespace

int64_t Derived::step_bytes(const Model& model, bool with_head) {
  int64_t bytes = with_head ? model.head.output.matrix.layout.bytes : 0;
  for_step_matrices(model, [&](const Matrix& matrix) { bytes += matrix.layout.bytes; });
  return bytes;
}

std::optional<Precision> Derived::automatic_draft(const Model& model) {
  if (!model.decoder || !model.narrows || is_integer(model.precision)) return {};
  if (step_bytes(model, false) < kMinDraftedBytes) return {};
  return model.precision == Precision::kFloat32 ? Precision::kInt8 : Precision::kInt4;
}

const Screen* Derived::screen() {
  const Matrix& head = model_.head.output.matrix;
  if (!screen_tried_ && model_.narrows && !is_integer(model_.precision) &&
      model_.vocabulary() >= kMinScreenedVocabulary) {
    screen_tried_ = true;
    const MatrixLayout layout(Precision::kInt8, head.layout.inputs, head.layout.outputs, true);
    if (backend_.free_bytes() > 2 * layout.bytes) {
      screen_memory_ = backend_.allocate(layout.bytes);
      const Matrix narrow{screen_memory_.as<std::byte>(), layout};
      if (const auto bounds = backend_.convert(head, head_gain(model_), narrow))
        screen_ = {narrow, *bounds};
    }
  }
  return screen_ ? &*screen_ : nullptr;
}

const Model* Derived::draft(Precision precision) {
  const auto [entry, is_new] = drafts_.try_emplace(precision);
  std::optional<Model>& kept = entry->second;
  if (is_new && backend_.free_bytes() > step_bytes(model_, true)) {
    Model draft = model_;
    draft.precision = precision;
    if (const Screen* head = screen()) draft.head.output.matrix = head->matrix;
    const auto narrowed = [&](const Matrix& matrix) {
      return MatrixLayout(precision, matrix.layout.inputs, matrix.layout.outputs, false);
    };
    int64_t bytes = 0;
    for_step_matrices(draft, [&](const Matrix& matrix) { bytes += narrowed(matrix).bytes; });
    Device<std::byte> next = draft.weights.emplace_back(backend_.allocate(bytes)).as<std::byte>();
    for_step_matrices(draft, [&](Matrix& matrix) {
      const Matrix narrow{next, narrowed(matrix)};
      next = next + narrow.layout.bytes;
      if (backend_.convert(matrix, {}, narrow)) matrix = narrow;
    });
    kept = std::move(draft);
  }
  return kept ? &*kept : nullptr;
}

}  // namespace fg
