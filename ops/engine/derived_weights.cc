#include "engine/derived_weights.h"

namespace fg {
namespace {

// Below this, a head costs less than the passes that screen it.
constexpr int kMinScreenedVocabulary = 1024;
// Below this, the weights stay in the processor's caches and reading fewer of them gains little.
constexpr int64_t kMinDraftedBytes = 32 << 20;

// Calls visit(matrix) for each matrix that a decoder step multiplies by, except the head's.
template <class AnyModel, class Visit>
void for_step_matrices(AnyModel& model, const Visit& visit) {
  for (auto& layer : model.decoder->layers) {
    for (auto* linear : {&layer.qkv, &layer.attention_out, &layer.cross_query, &layer.cross_out,
                         &layer.up, &layer.down}) {
      if (linear->matrix.data) visit(linear->matrix);
    }
  }
}

// The size of the layers' weights that one step reads.
int64_t step_bytes(const Model& model) {
  int64_t bytes = 0;
  for_step_matrices(model, [&](const Matrix& matrix) { bytes += matrix.layout.bytes; });
  return bytes;
}

}  // namespace

DerivedWeights::DerivedWeights(const Model& model, Backend& backend)
    : model_(model), backend_(backend) {
  const bool narrows = model.decoder && model.narrows && !is_integer(model.precision);
  wants_screen_ = narrows && model.vocabulary() >= kMinScreenedVocabulary;
  if (narrows && step_bytes(model) >= kMinDraftedBytes) {
    automatic_draft_ = model.precision == Precision::kFloat32 ? Precision::kInt8 : Precision::kInt4;
  }
}

Buffer DerivedWeights::allocate(int64_t bytes, int64_t room) {
  try {
    if (backend_.free_bytes() > room) return backend_.allocate(bytes);
  } catch (const std::bad_alloc&) {
  }
  return {};
}

const Screen* DerivedWeights::screen() {
  if (wants_screen_ && screen_tries_.due()) {
    const Matrix& head = model_.head.output.matrix;
    const MatrixLayout layout(Precision::kInt8, head.layout.inputs, head.layout.outputs, true);
    Buffer memory = allocate(layout.bytes, 2 * layout.bytes);
    if (!memory.memory) return nullptr;
    const Matrix narrow{memory.as<std::byte>(), layout};
    if (const auto bounds = backend_.convert(head, model_.head.gain, narrow)) {
      screen_ = {narrow, *bounds};
      screen_memory_ = std::move(memory);
    }
    wants_screen_ = false;
  }
  return screen_ ? &*screen_ : nullptr;
}

std::optional<Draft> DerivedWeights::make_draft(Precision precision) {
  Model draft = model_;
  draft.precision = precision;
  draft.coarse_rows = true;
  if (const Screen* head = screen()) draft.head.output.matrix = head->matrix;
  if (wants_screen_) return {};
  const auto narrowed = [&](const Matrix& matrix) {
    return MatrixLayout(precision, matrix.layout.inputs, matrix.layout.outputs, false);
  };
  int64_t bytes = 0;
  for_step_matrices(draft, [&](const Matrix& matrix) { bytes += narrowed(matrix).bytes; });
  Device<std::byte> next =
      draft.weights.emplace_back(allocate(bytes, step_bytes(model_))).as<std::byte>();
  if (!next) return {};
  for_step_matrices(draft, [&](Matrix& matrix) {
    const Matrix narrow{next, narrowed(matrix)};
    next = next + narrow.layout.bytes;
    if (backend_.convert(matrix, {}, narrow)) matrix = narrow;
  });
  const double head = draft.head.output.matrix.layout.bytes;
  const double cost = (step_bytes(draft) + head) / (step_bytes(model_) + head);
  return Draft{std::move(draft), cost};
}

const Draft* DerivedWeights::draft(Precision precision) {
  std::optional<Draft>& kept = drafts_[int(precision)];
  if (!kept && (draft_tries_.due() || !draft_lacks_memory_)) {
    kept = make_draft(precision);
    draft_lacks_memory_ = !kept;
  }
  return kept ? &*kept : nullptr;
}

}  // namespace fg
