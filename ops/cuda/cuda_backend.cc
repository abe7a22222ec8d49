// Turns each operation into kernel launches, which are queued until a result is needed.

#include "cuda/cuda_backend.h"

#include <algorithm>

#include "common/error.h"
#include "cuda/kernels.h"

namespace fg::cuda {
namespace {

// Below about this much work, cuBLAS gains less than its three extra launches cost.
constexpr int kMaxThinRows = 64;
constexpr int64_t kMaxThinProducts = 1 << 27;
// The pool keeps about 1 / kIdleShare of the GPU's memory for the next call.
constexpr int kIdleShare = 32;
// The most weights, and the most sums, of a strip. A large GPU's cache holds them for cuBLAS.
constexpr int64_t kStripValues = 8 << 20;

// The chosen arithmetic represents the weights exactly, except for int4's. Sums are always float32.
Gemm::Arithmetic arithmetic_for(Precision precision) {
  if (precision == Precision::kFloat32) return Gemm::kFloat32;
  const bool fits_float16 = precision == Precision::kFloat16 || precision == Precision::kInt8;
  return fits_float16 ? Gemm::kFloat16 : Gemm::kTf32;
}

cudaDeviceProp describe(int gpu) {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  if (gpu >= count)
    refuse("device"_option, " is 'cuda:", gpu, "', but the last GPU is 'cuda:", count - 1, "'");
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, gpu));
  return properties;
}

// The vectors of all queries, concatenated for one upload.
struct Edits {
  Ask::Span add(const std::vector<int32_t>& tokens) {
    values.insert(values.end(), tokens.begin(), tokens.end());
    return {int32_t(values.size() - tokens.size()), int32_t(tokens.size())};
  }
  Ask::Span add(const std::vector<TokenRange>& ranges) {
    const Ask::Span span{int32_t(values.size()), int32_t(ranges.size())};
    for (const auto& [begin, end] : ranges) values.insert(values.end(), {begin, end});
    return span;
  }

  std::vector<int32_t> values;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu, const cudaDeviceProp& properties, cudaStream_t stream)
      : gpu_(gpu),
        multiprocessors_(properties.multiProcessorCount),
        name_(text("cuda:", gpu)),
        architecture_(text("sm_", properties.major, properties.minor)),
        pool_(std::make_shared<Pool>(gpu, properties.totalGlobalMem / kIdleShare)),
        queue_(gpu, stream, *pool_),
        answers_(gpu) {}

  const char* device() const override { return name_.c_str(); }
  const char* instruction_set() const override { return architecture_.c_str(); }
  int threads() const override { return 1; }

  int64_t free_bytes() const override {
    const OnGpu on(gpu_);
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total));
    return int64_t(free) + pool_->idle_bytes();
  }

  Buffer allocate(size_t bytes) override {
    try {
      return pool_->allocate(bytes);
    } catch (const Error& error) {
      if (error.status != FG_NO_MEMORY) throw;
    }
    queue_.run();  // which releases the blocks that queued operations held
    pool_->trim();
    return pool_->allocate(bytes);
  }

  Buffer adopt(const void* weights, size_t bytes) override {
    if (bytes == 0) return {};
    const OnGpu on(gpu_);
    cudaPointerAttributes place;
    check(cudaPointerGetAttributes(&place, weights));
    const bool here = place.type == cudaMemoryTypeDevice && place.device == gpu_;
    if (here && reinterpret_cast<uintptr_t>(weights) % sizeof(float4) == 0) {
      return {std::shared_ptr<void>(const_cast<void*>(weights), [](void*) {}), bytes};
    }
    Buffer copy = allocate_on_gpu(gpu_, bytes);
    queue_.copy(copy.memory.get(), weights, bytes);
    return copy;
  }

  void start_pass() override { queue_.run(); }

  void upload(const void* host, Device<std::byte> to, size_t bytes) override {
    queue_.upload(host, to.address, bytes);
  }

  void download(const Rows& from, float* host) override {
    queue_.copy(host, from.data.address, from.width * sizeof(float), from.count,
                from.stride * sizeof(float));
  }

  void embed(const Matrix& table, Device<int32_t> ids, float scale, const Rows& out) override {
    cuda::embed(queue_, {view_of(table), out, ids.address, scale});
  }

  void gather(const Rows& from, Device<int32_t> indices, bool add, const Rows& out) override {
    cuda::gather(queue_, {from, out, indices.address, add});
  }

  void normalise(const Norm& norm, const Rows& rows) override {
    cuda::normalise(queue_, {view_of(norm), rows, norm.heads});
  }

  void multiply(const Product& product) override {
    const ProductView view = view_of(product);
    const int64_t count = view.in.count, depth = view.matrix.depth;
    const int64_t columns = round_up(view.matrix.outputs, kColumnGroup);
    if (count <= kThinRows ||
        (count <= kMaxThinRows && count * depth * columns <= kMaxThinProducts)) {
      return multiply_thin(queue_, view, multiprocessors_);
    }
    const int64_t width =
        std::min(columns, round_up(divide_up(kStripValues, std::max(count, depth)), kColumnGroup));
    const Gemm gemm{room<float>(rows_, count * depth),
                    room<float>(weights_, depth * width),
                    room<float>(sums_, count * width),
                    int32_t(count),
                    int32_t(width),
                    int32_t(depth),
                    arithmetic_for(view.matrix.precision)};
    WideStrip strip{view, gemm, room<RowTerms>(terms_, count), 0};
    prepare_rows(queue_, strip);
    for (; strip.first_column < columns; strip.first_column += width) {
      strip.gemm.columns = int32_t(std::min(width, columns - strip.first_column));
      expand_weights(queue_, strip);
      queue_.multiply(strip.gemm);
      finish_sums(queue_, strip);
    }
  }

  void angles(const Rotary& rotary, Device<int32_t> positions, Device<int32_t> sets,
              const Rows& out) override {
    cuda::angles(queue_,
                 {out, rotary.frequencies.address, positions.address, sets.address, rotary.scale});
  }

  void rotate(const Rows& angles, int head_size, const Rows& heads) override {
    cuda::rotate(queue_, {angles, heads, head_size});
  }

  void store(const Rows& keys_values, const CacheShape& cache, int layer,
             Device<Slot> slots) override {
    cuda::store(queue_, {keys_values, view_of(cache, layer), slots.address});
  }

  void attend(const Attention& attention) override { attend(attention, {}, {}, {}); }

  void attend_to_self(const Attention& attention, const Rows& angles, Device<Slot> slots) override {
    // The steps can be fused into one launch only if no row needs the new key of another.
    if (attention.tables.most_readers != 1)
      return Backend::attend_to_self(attention, angles, slots);
    const Rows& queries = attention.queries;
    const int keys = attention.cache.heads * attention.cache.head_size;
    attend(attention, angles, queries.columns(queries.width, 2 * keys), slots);
  }

  void select(const Product& head, const Screen*, Query* queries) override {
    const Rows& logits = head.out;
    asks_.clear();
    edits_.values.clear();
    int32_t candidates = 0;
    bool ranks = false;
    for (const Query* query = queries; query != queries + logits.count; ++query) {
      asks_.push_back({query->random_key, edits_.add(query->masked), edits_.add(query->banned),
                       edits_.add(query->penalised), query->mode, query->count, query->target,
                       query->top_k, candidates, query->penalty, query->log_prob_temperature,
                       query->temperature, query->top_p, query->log_min_p, query->want_log_probs,
                       query->top_p_of_whole_mass, query->edits_after_softmax,
                       query->renormalises});
      candidates += query->count;
      ranks |= query->count > 1 || query->mode == Query::Mode::kSample ||
               query->mode == Query::Mode::kPerturbed;
    }
    const int64_t work = ranks ? logits.count * round_up(logits.width, kPanel) : 0;
    auto* answers = reinterpret_cast<Candidate*>(
        answers_.reserve(candidates * sizeof(Candidate) + logits.count * sizeof(int32_t)));
    auto* counts = reinterpret_cast<int32_t*>(answers + candidates);
    multiply(head);
    cuda::select(queue_,
                 {logits, upload(asks_, asks_memory_), upload(edits_.values, edits_memory_),
                  room<std::byte>(work_, work * Selecting::kWorkBytesPerToken), counts, answers});
    queue_.run();
    for (int i = 0; i < logits.count; ++i) {
      const Candidate* first = answers + asks_[i].first_candidate;
      queries[i].not_finite = counts[i] == Selecting::kNotFinite;
      queries[i].candidates.assign(first, first + std::max(counts[i], 0));
      if (queries[i].mode == Query::Mode::kCopy)
        download(logits.rows(i, 1), queries[i].destination);
    }
  }

 private:
  template <class T>
  T* room(Buffer& buffer, int64_t count) {
    if (buffer.bytes < count * sizeof(T)) buffer = allocate(count * sizeof(T));
    return buffer.as<T>().address;
  }

  // The buffer has spare room, so that its address and the captured graph stay valid while the
  // edits grow with the text.
  template <class T>
  const T* upload(const std::vector<T>& values, Buffer& buffer) {
    const size_t bytes = values.size() * sizeof(T);
    if (buffer.bytes < bytes) buffer = allocate(std::max<size_t>(4 * bytes, 16 << 10));
    queue_.upload(values.data(), buffer.as<std::byte>().address, bytes);
    return buffer.as<T>().address;
  }

  void attend(const Attention& attention, const Rows& angles, const Rows& keys_values,
              Device<Slot> slots) {
    const CacheShape& cache = attention.cache;
    const AttentionTables& tables = attention.tables;
    cuda::attend(queue_,
                 {attention.queries,
                  attention.out,
                  angles,
                  {keys_values, view_of(cache, attention.layer), slots.address},
                  tables.spans.address,
                  tables.rows.address,
                  attention.relative_bias.address,
                  attention.relative_distance,
                  attention.window,
                  attention.hidden_keys,
                  attention.queries.width / cache.head_size / cache.heads,
                  attention.scale,
                  false},
                 tables.most_readers);
  }

  const int gpu_, multiprocessors_;
  const std::string name_, architecture_;
  const std::shared_ptr<Pool> pool_;
  Queue queue_;
  Buffer rows_, weights_, sums_, terms_;  // cuBLAS's operands and results
  std::vector<Ask> asks_;
  Edits edits_;
  Buffer asks_memory_, edits_memory_, work_;
  Pinned answers_;
};

std::string list_gpus() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  std::string json;
  for (int gpu = 0; gpu < count; ++gpu) {
    const cudaDeviceProp properties = describe(gpu);
    json +=
        text(gpu ? "," : "", R"({"name":")", properties.name, R"(","isa":"sm_)", properties.major,
             properties.minor, R"(","memory_bytes":)", properties.totalGlobalMem, "}");
  }
  return "[" + json + "]";
}

std::unique_ptr<Backend> open_backend(int gpu, void* stream) {
  const cudaDeviceProp properties = describe(gpu);
  int current = 0;  // Paddle's stream belongs to the current GPU, wherever the weights are
  check(cudaGetDevice(&current));
  return std::make_unique<CudaBackend>(
      gpu, properties, static_cast<cudaStream_t>(current == gpu ? stream : nullptr));
}

}  // namespace
}  // namespace fg::cuda

const fg::Plugin fg_cuda_plugin = {fg::cuda::list_gpus, fg::cuda::open_backend};
