#include "serve/batcher.h"

namespace diptych::serve {

Batcher::Rows Batcher::submit(std::vector<Image> images) {
  const int64_t size = std::ssize(images);
  return enqueue({std::move(images), size});
}

Batcher::Rows Batcher::submit(PackedTokens texts) {
  const int64_t size = texts.size();
  return enqueue({std::move(texts), size});
}

void Batcher::run_in_turn(const std::function<void()>& work) { enqueue({work}).get(); }

Batcher::Rows Batcher::enqueue(Part part) {
  const std::scoped_lock lock(mutex_);
  counts_.waiting += part.size;
  arrived_.notify_one();
  return waiting_.emplace_back(std::move(part)).rows.get_future();
}

void Batcher::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  arrived_.notify_one();
}

Batcher::Counts Batcher::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::list<Batcher::Part> Batcher::next_batch() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return is_closed_ || !waiting_.empty(); });
  std::list<Part> batch;
  if (waiting_.empty()) return batch;
  batch.splice(batch.end(), waiting_, waiting_.begin());
  const auto& first = batch.front().content;
  if (std::holds_alternative<std::function<void()>>(first)) return batch;
  int64_t size = batch.front().size;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto part = next++;
    if (part->content.index() != first.index() || size + part->size > model_.feeding().batch_size) continue;
    size += part->size;
    batch.splice(batch.end(), waiting_, part);
  }
  ++counts_.batches;
  counts_.waiting -= size;
  (std::holds_alternative<PackedTokens>(first) ? counts_.texts : counts_.images) += size;
  return batch;
}

at::Tensor Batcher::compute(const std::list<Part>& parts) const {
  std::vector<const Image*> images;
  PackedTokens texts;
  for (const Part& part : parts) {
    if (const auto* own = std::get_if<PackedTokens>(&part.content)) {
      for (int64_t i = 0; i < own->size(); ++i) texts.push_back((*own)[i]);
    } else {
      for (const Image& image : std::get<std::vector<Image>>(part.content)) images.push_back(&image);
    }
  }
  return images.empty() ? model_.run(texts) : model_.run(batch_of(images, model_.feeding()));
}

void Batcher::run() {
  for (std::list<Part> parts = next_batch(); !parts.empty(); parts = next_batch()) {
    std::vector<at::Tensor> results;
    try {
      if (const auto* work = std::get_if<std::function<void()>>(&parts.front().content)) {
        (*work)();
        results.emplace_back();
      } else {
        std::vector<int64_t> sizes;
        for (const Part& part : parts) sizes.push_back(part.size);
        results = compute(parts).split_with_sizes(sizes);
      }
    } catch (...) {
      for (Part& part : parts) part.rows.set_exception(std::current_exception());
      continue;
    }
    for (size_t i = 0; Part& part : parts) part.rows.set_value(results[i++]);
  }
}

}  // namespace diptych::serve
