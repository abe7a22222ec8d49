#include "cuda/queue.h"

#include <algorithm>

#include "common/error.h"
#include "cuda/kernels.h"

namespace fg::cuda {
namespace {

constexpr size_t kParcelWords = 4096;
// Each batch size needs its own graph, so many are kept.
constexpr size_t kMaxReplays = 512;

}  // namespace

Queue::Queue(int gpu, cudaStream_t stream, Pool& pool)
    : gpu_(gpu), pool_(pool), blas_(gpu), mailbox_(gpu) {
  const OnGpu on(gpu);
  cudaStream_t own = nullptr;
  check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  own_stream_.reset(own, cudaStreamDestroy);
  stream_ = stream ? stream : own;
}

void Queue::upload(const void* host, std::byte* to, size_t bytes) {
  const size_t first = words_.size(), words = bytes / sizeof(uint32_t);
  if (words == 0) return;
  if (parcels_.empty()) pool_.hold_freed();
  words_.resize(first + words);
  std::memcpy(&words_[first], host, bytes);
  for (size_t done = 0; done < words; done += kParcelWords) {
    parcels_.push_back({reinterpret_cast<uint32_t*>(to) + done, uint32_t(first + done),
                        uint32_t(std::min(kParcelWords, words - done))});
  }
}

// One launch fetches all uploads, and its parameters do not depend on their sizes.
void Queue::post_uploads() {
  if (parcels_.empty()) return;
  const size_t table = (parcels_.size() + Delivery::kBlocks) * sizeof(Parcel);
  for (Parcel& parcel : parcels_) parcel.first += uint32_t(table / sizeof(uint32_t));
  parcels_.resize(parcels_.size() + Delivery::kBlocks);
  std::byte* mailbox = mailbox_.reserve(table + words_.size() * sizeof(uint32_t));
  std::memcpy(mailbox, parcels_.data(), table);
  std::memcpy(mailbox + table, words_.data(), words_.size() * sizeof(uint32_t));
  const size_t others = tape_.size();
  deliver(*this, {reinterpret_cast<const Parcel*>(mailbox)});
  std::rotate(tape_.begin(), tape_.begin() + others, tape_.end());
}

void Queue::issue_all(cudaStream_t stream) {
  for (const char *at = tape_.data(), *end = at + tape_.size(); at != end;) {
    Issue issue;
    std::memcpy(&issue, at, sizeof issue);
    at += sizeof issue;
    at += issue(at, stream, blas_);
  }
}

// Returns null if the capture fails, as it does when another thread synchronises the whole GPU
// meanwhile. A lasting fault shows when the pass is then issued directly.
std::shared_ptr<CUgraphExec_st> Queue::capture() {
  const auto lock = lock_captures();
  check(cudaStreamBeginCapture(own_stream_.get(), cudaStreamCaptureModeRelaxed));
  bool whole = true;
  try {
    issue_all(own_stream_.get());
  } catch (const std::exception&) {
    whole = false;
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  whole &= cudaStreamEndCapture(own_stream_.get(), &graph) == cudaSuccess;
  whole = whole && cudaGraphInstantiateWithFlags(&ready, graph, 0) == cudaSuccess;
  if (graph) cudaGraphDestroy(graph);
  if (whole) return {ready, cudaGraphExecDestroy};
  cudaGetLastError();
  return nullptr;
}

void Queue::start() {
  post_uploads();
  if (const auto known = replays_.find(tape_); known != replays_.end()) {
    Replay& replay = known->second;
    replay.last_use = ++runs_;
    if (!replay.graph) replay.graph = capture();
    return replay.graph ? check(cudaGraphLaunch(replay.graph.get(), stream_)) : issue_all(stream_);
  }
  issue_all(stream_);
  if (replays_.size() == kMaxReplays) {
    replays_.erase(std::min_element(replays_.begin(), replays_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    }));
  }
  replays_.emplace(tape_, Replay{nullptr, ++runs_});
}

void Queue::run() {
  if (tape_.empty() && parcels_.empty()) return;
  const OnGpu on(gpu_);
  std::exception_ptr failure;
  try {
    start();
  } catch (...) {
    failure = std::current_exception();
  }
  const cudaError_t status = cudaStreamSynchronize(stream_);
  tape_.clear();
  parcels_.clear();
  words_.clear();
  pool_.release_held();
  if (failure) {
    pool_.trim();  // if memory was short, the next call finds some
    std::rethrow_exception(failure);
  }
  check(status);
}

void Queue::copy(void* to, const void* from, size_t bytes, size_t rows, size_t from_stride) {
  run();
  const OnGpu on(gpu_);
  // cudaMemcpy2D limits the size of a row, and a large matrix would exceed that limit.
  check(rows == 1 ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_)
                  : cudaMemcpy2DAsync(to, bytes, from, from_stride, bytes, rows, cudaMemcpyDefault,
                                      stream_));
  check(cudaStreamSynchronize(stream_));
}

}  // namespace fg::cuda
