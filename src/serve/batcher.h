#pragma once

#include <condition_variable>
#include <future>
#include <list>

#include "api/embedder.h"

namespace diptych::serve {

// Runs the model on one thread for all others. Whenever it is free it takes the oldest part, with all that wait and fit
// in the same batch. So it never waits for a batch to fill.
class Batcher {
 public:
  using Rows = std::future<at::Tensor>;

  explicit Batcher(const Embedder& model) : model_(model) {}

  // Each has at most a batch. The images are as the model takes them.
  Rows submit(std::vector<Image> images);
  Rows submit(PackedTokens texts);

  // Waits for other work that needs all cores.
  void run_in_turn(const std::function<void()>& work);

  // On the model's thread, until `close`.
  void run();
  void close();

  struct Counts {
    int64_t batches = 0, images = 0, texts = 0, waiting = 0;
  };
  Counts counts() const;

 private:
  struct Part {
    std::variant<std::vector<Image>, PackedTokens, std::function<void()>> content;
    int64_t size = 0;
    std::promise<at::Tensor> rows;
  };

  Rows enqueue(Part part);
  std::list<Part> next_batch();
  at::Tensor compute(const std::list<Part>& parts) const;

  const Embedder& model_;
  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::list<Part> waiting_;
  Counts counts_;
  bool is_closed_ = false;
};

}  // namespace diptych::serve
