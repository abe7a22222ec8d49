#include "cpu/multiplier.h"

#include <algorithm>

#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// A block of packed rows stays in the second-level cache while the weights stream past it.
constexpr int kBlockRows = 132;
// Values that one task packs. Fewer would not repay handing them to another thread.
constexpr int kTaskValues = 4096;

}  // namespace

void Multiplier::run(const Product& product) {
  const MatrixLayout& layout = product.linear.matrix.layout;
  const ProductKernels& kernels = kernels_.product(product);
  const int threads = scratch_.threads();
  const int64_t rows = product.in.count, blocks = divide_up(rows, kBlockRows);
  const int64_t groups = divide_up(layout.outputs, kColumnGroup);
  const int64_t tallest = divide_up(rows, blocks);
  const int64_t block_bytes = round_up(tallest * layout.depth / kBlock * kernels.row_bytes, kLine);
  // Threads share one block and split its columns, unless there are too few columns for that.
  const int64_t together = std::min(blocks, divide_up(2 * threads, groups));
  if (packed_.bytes < size_t(together * block_bytes))
    packed_ = allocate_block(together * block_bytes);
  scratch_.reserve(std::max<int64_t>(layout.depth, tallest * kColumnGroup));
  terms_.resize(std::max<size_t>(terms_.size(), layout.centred ? rows : 0));

  Upcoming upcoming;
  if (const Matrix* next = product.next; next && blocks == 1) {
    upcoming = {next->data.address, divide_up(next->layout.outputs, kColumnGroup),
                next->layout.panel_bytes * (kColumnGroup / kPanel)};
  }

  for (int64_t done = 0; done < blocks; done += together) {
    const auto block_at = [&](int64_t i) {
      const int first = int(rows * (done + i) / blocks), end = int(rows * (done + i + 1) / blocks);
      return RowBlock{first, end - first, packed_.as<std::byte>().address + i * block_bytes,
                      layout.centred ? &terms_[first] : nullptr};
    };
    const int64_t count = std::min(together, blocks - done);
    const int64_t parts = std::min(tallest, divide_up(tallest * layout.depth, kTaskValues));
    parallel_for(threads, count * parts, [&](int64_t task, int thread) {
      const RowBlock block = block_at(task / parts);
      const int64_t part = task % parts, end = block.count * (part + 1) / parts;
      for (int row = int(block.count * part / parts); row < end; ++row) {
        kernels.pack_row(product, block, row, scratch_[thread]);
      }
    });
    parallel_for(
        threads, count * groups,
        [&](int64_t task, int thread) {
          kernels.multiply_group(product, block_at(task / groups), int(task % groups),
                                 scratch_[thread]);
        },
        upcoming);
  }
}

}  // namespace fg::cpu
