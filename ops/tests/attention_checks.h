// Compares any back end's cache, rotary angles and attention with a slow version in double
// precision.
#pragma once

#include <numeric>

#include "engine/batch.h"
#include "tests/bench.h"

namespace fg::test {

// A prompt, then beams that are shuffled at every step, in a cache of two layers.
class AttentionTest {
 public:
  AttentionTest(Backend& backend, int heads, int key_heads, int size, int reach, int turned = 0,
                Precision precision = Precision::kFloat32)
      : bench_{backend},
        heads_(heads),
        size_(size),
        reach_(reach),
        shape_{2, key_heads, size, precision},
        pages_(backend, shape_),
        bias_(random_floats(heads * (2 * reach + 1))),
        frequencies_(random_floats(turned / 2)) {}

  void run(int prompt, int visible, int beams, int steps = 20) {
    std::vector<PageTable> page_tables(1);
    std::vector<Floats> histories(1);
    Batch batch;
    for (int i = 0; i < prompt; ++i) batch.add({}, page_tables[0].append(pages_));
    batch.self.add_sequence(page_tables[0], prompt, visible);
    check(batch, std::vector<Floats*>(prompt, &histories[0]));

    for (int position = prompt; position < prompt + steps; ++position) {
      std::vector<int> parents;
      std::vector<Floats> inherited;
      for (int i = 0; i < beams; ++i) {
        parents.push_back(int(generator() % page_tables.size()));
        inherited.push_back(histories[parents.back()]);
      }
      page_tables = PageTable::reorder(std::move(page_tables), parents);
      histories = inherited;
      int shared = position;
      for (const PageTable& page_table : page_tables)
        shared = std::min(shared, page_table.shared_length(page_tables[0]));
      CHECK(shared >= prompt, "beams share ", shared);
      batch = {};
      batch.self.open_group(shared);
      std::vector<Floats*> owners;
      for (int i = 0; i < beams; ++i) {
        batch.add({}, page_tables[i].append(pages_));
        batch.self.add_row({batch.self.add_spans(page_tables[i]), position + 1, position});
        owners.push_back(&histories[i]);
      }
      check(batch, owners);
    }
    page_tables.clear();
    CHECK(pages_.bytes_in_use() == 0, "pages leak");
  }

 private:
  void turn(float* head, int position) const {
    for (size_t j = 0, half = frequencies_.size(); j < half; ++j) {
      const double angle = float(position) * frequencies_[j], x = head[j], y = head[half + j];
      head[j] = float(x * std::cos(angle) - y * std::sin(angle));
      head[half + j] = float(y * std::cos(angle) + x * std::sin(angle));
    }
  }

  void check(const Batch& batch, const std::vector<Floats*>& histories) {
    const int width = heads_ * size_, pair = 2 * shape_.heads * size_;
    const AttentionPlan& plan = batch.self;
    Floats fresh = random_floats(batch.size() * (width + pair)), queries;
    const Rows given = bench_.put_rows(fresh, width + pair);
    std::vector<int32_t> positions;
    for (int i = 0; i < batch.size(); ++i) {
      float* row = &fresh[i * (width + pair)];
      positions.push_back(plan.rows[i].position);
      for (int at = 0; at < width + pair / 2; at += size_) turn(row + at, positions.back());
      queries.insert(queries.end(), row, row + width);
      histories[i]->insert(histories[i]->end(), row + width, row + width + pair);
    }
    Rows angles;
    if (const int turned = 2 * int(frequencies_.size())) {
      angles = bench_.put_rows(Floats(batch.size() * turned), turned);
      bench_.backend.angles({bench_.put(frequencies_)}, bench_.put(positions), {}, angles);
    }
    const Attention attention{given.columns(0, width),
                              bench_.put_rows(queries, width),
                              shape_,
                              1,
                              {bench_.put(plan.spans), bench_.put(plan.rows),
                               bench_.put(plan.groups), 1, plan.most_readers},
                              0.3f,
                              reach_ ? bench_.put(bias_) : Device<float>(),
                              reach_};
    bench_.backend.attend_to_self(attention, angles, bench_.put(batch.slots));
    const Floats actual = bench_.get(attention.out);

    // For a narrow cache, the rounding errors of scores up to about 10 and of values near 1.
    constexpr double kTolerances[kCachePrecisions] = {0, 0.02, 0.003, 0.1};
    const double tolerance = std::max({1e-5, 1e-7 * size_, kTolerances[int(shape_.precision)]});
    for (int at = 0; at < batch.size() * width; at += size_) {
      const int head = at % width / size_;
      const AttentionRow& row = plan.rows[at / width];
      const float* key = histories[at / width]->data() + head / (heads_ / shape_.heads) * size_;
      std::vector<double> mixed(size_);
      double total = 0;
      for (int j = 0; j < row.keys; ++j, key += pair) {
        double score = 0.3 * std::inner_product(key, key + size_, &queries[at], 0.0);
        const int distance = std::clamp(j - row.position, -reach_, reach_);
        if (reach_) score += bias_[head * (2 * reach_ + 1) + reach_ + distance];
        total += std::exp(score);
        for (int c = 0; c < size_; ++c) mixed[c] += std::exp(score) * key[pair / 2 + c];
      }
      for (int c = 0; c < size_; ++c) {
        CHECK(close(actual[at + c], mixed[c] / total, tolerance), actual[at + c], " for ",
              mixed[c] / total, " at position ", row.position, " with heads of ", size_);
      }
    }
  }

  Bench bench_;
  int heads_, size_, reach_;
  CacheShape shape_;
  PagePool pages_;
  Floats bias_, frequencies_;
};

}  // namespace fg::test
