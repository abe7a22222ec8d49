#include "cpu/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>

#include "common/machine.h"

// Many compilers are installed without the sanitizers, so only a sanitized build needs the header.
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
#endif

namespace fg::cpu {
namespace {

// Fresh pages cost a fault each, which for a cache page is more than filling it.
constexpr size_t kMaxSpareBytes = size_t(256) << 20;

struct Block {
  void* memory;
  size_t bytes;
};

// Oldest first. It allocates nothing, because blocks come back in destructors.
class SpareBlocks {
 public:
  // The closest fit below twice the size. With exact fits only, each rare shape would add a block.
  Block take(size_t bytes) {
    std::lock_guard lock(mutex);
    size_t best = count_, best_bytes = 2 * bytes;
    for (size_t i = count_; best_bytes != bytes && i-- > 0;) {
      if (blocks_[i].bytes < bytes || blocks_[i].bytes >= best_bytes) continue;
      best = i;
      best_bytes = blocks_[i].bytes;
    }
    return best < count_ ? remove(best) : Block{nullptr, bytes};
  }

  void give(Block block) {
    if (block.bytes > kMaxSpareBytes / 4) return unmap(block);
    std::lock_guard lock(mutex);
    while (count_ == blocks_.size() || bytes_ + block.bytes > kMaxSpareBytes) unmap(remove(0));
    blocks_[count_++] = block;
    bytes_ += block.bytes;
  }

  int64_t bytes() {
    std::lock_guard lock(mutex);
    return bytes_;
  }

  void unmap_all() {
    std::lock_guard lock(mutex);
    while (count_ > 0) unmap(remove(count_ - 1));
  }

  std::mutex mutex;

 private:
  static void unmap(Block block) {
    ASAN_UNPOISON_MEMORY_REGION(block.memory, block.bytes);
    munmap(block.memory, block.bytes);
  }

  Block remove(size_t index) {
    const Block block = blocks_[index];
    std::copy(blocks_.begin() + index + 1, blocks_.begin() + count_--, blocks_.begin() + index);
    bytes_ -= block.bytes;
    return block;
  }

  std::array<Block, 1024> blocks_{};
  size_t count_ = 0, bytes_ = 0;
};

SpareBlocks spare;
const size_t kSystemPage = size_t(sysconf(_SC_PAGESIZE));

// Before the engine's handlers are registered, and so after them at a fork: steps have ended.
__attribute__((constructor(101))) void guard_fork() {
  const auto unlock = [] { spare.mutex.unlock(); };
  pthread_atfork([] { spare.mutex.lock(); }, unlock, unlock);
}

}  // namespace

Buffer allocate_block(size_t bytes) {
  // An odd number of pages, or the same head of every cache page would share its cache sets.
  const Block kept = spare.take((divide_up(bytes, kSystemPage) | 1) * kSystemPage);
  const size_t mapped = kept.bytes;
  void* memory = kept.memory;
  if (!memory) {
    const auto map = [&] {
      memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      return memory != MAP_FAILED;
    };
    if (!map()) {
      release_spare_blocks();
      if (!map()) throw std::bad_alloc();
    }
    prefer_huge_pages(memory, mapped);
  }
  ASAN_POISON_MEMORY_REGION(memory, mapped);
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  const auto release = [mapped](void* block) {
    ASAN_POISON_MEMORY_REGION(block, mapped);
    spare.give({block, mapped});
  };
  return {std::shared_ptr<void>(memory, release), bytes};
}

void release_spare_blocks() { spare.unmap_all(); }

int64_t free_bytes() { return free_host_bytes() + spare.bytes(); }

void prefer_huge_pages(void* memory, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(memory) % kSystemPage;
  madvise(static_cast<char*>(memory) - offset, bytes + offset, MADV_HUGEPAGE);
}

}  // namespace fg::cpu
