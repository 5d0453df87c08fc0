#include "serve/index.h"

#include <ATen/Parallel.h>

#include <cfloat>
#include <mutex>

#include "api/search.h"
#include "kernels/dots.h"

namespace diptych::serve {
namespace {

constexpr size_t kRowsInBlock = 1024;

bool is_better(const Index::Hit& a, const Index::Hit& b) {
  return a.score != b.score ? a.score > b.score : a.entry->name < b.entry->name;
}

}  // namespace

void Index::add(EmbeddedImage image) {
  float largest = FLT_MIN;
  for (const float value : image.row) largest = std::max(largest, std::abs(value));
  const float step = largest / INT8_MAX;
  std::vector<int8_t> levels(width_);
  float squares = 0;
  for (int64_t i = 0; i < width_; ++i) {
    levels[i] = static_cast<int8_t>(image.row[i] / step + std::copysign(0.5F, image.row[i]));
    const float error = image.row[i] - step * static_cast<float>(levels[i]);
    squares += error * error;
  }

  const std::scoped_lock lock(mutex_);
  for (auto [known, end] = by_digest_.equal_range(image.digest); known != end; ++known) {
    if (known->second->name == image.name) return;
  }
  if (image.is_new) image.row = new_rows_.emplace_back(image.row.begin(), image.row.end());
  if (entries_.size() % kRowsInBlock == 0) blocks_.emplace_back().levels.reserve(kRowsInBlock * width_);
  entries_.push_back({std::move(image.name), image.digest, std::move(image.file), image.row});
  by_digest_.emplace(image.digest, &entries_.back());
  Block& block = blocks_.back();
  block.levels.insert(block.levels.end(), levels.begin(), levels.end());
  block.steps.push_back(step);
  // By Cauchy and Schwarz, with room for the rounding of both sums.
  block.errors.push_back(std::sqrt(squares) + 2 * FLT_EPSILON * static_cast<float>(width_));
}

int64_t Index::size() const {
  const std::shared_lock lock(mutex_);
  return std::ssize(entries_);
}

const Index::Entry* Index::find(int64_t digest) const {
  const std::shared_lock lock(mutex_);
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? nullptr : found->second;
}

// `best` is a heap, with the worst in front.
void Index::scan(int64_t block, std::span<const float> query, int64_t top, std::vector<Hit>& best) const {
  const auto& [levels, steps, errors] = blocks_[block];
  std::array<float, kRowsInBlock> sums{};
  kernels::dots_with_levels(query.data(), levels.data(), std::ssize(steps), width_, sums.data());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (std::ssize(best) == top && sums[i] * steps[i] + errors[i] < best.front().score) continue;
    const Entry& entry = entries_[block * kRowsInBlock + i];
    best.push_back({&entry, cosine(query, entry.row)});
    std::ranges::push_heap(best, is_better);
    if (std::ssize(best) <= top) continue;
    std::ranges::pop_heap(best, is_better);
    best.pop_back();
  }
}

std::vector<Index::Hit> Index::search(std::span<const float> query, int64_t top) const {
  const std::shared_lock lock(mutex_);
  std::mutex merging;
  std::vector<Hit> hits;
  at::parallel_for(0, std::ssize(blocks_), 1, [&](int64_t first, int64_t end) {
    std::vector<Hit> best;
    for (int64_t block = first; block < end; ++block) scan(block, query, top, best);
    const std::scoped_lock held(merging);
    hits.insert(hits.end(), best.begin(), best.end());
  });
  std::ranges::sort(hits, is_better);
  hits.resize(std::min(std::ssize(hits), top));
  return hits;
}

}  // namespace diptych::serve
