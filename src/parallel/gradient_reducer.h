#pragma once

#include "dist/group.h"
#include "nn/store.h"

namespace diptych {

// All-reduces the gradients, once for each update and while the backward pass is still running. The flat
// buffer goes in buckets from its end to its start, each as soon as it and those before it are finished, so the order
// is the same on every rank whatever happens.
class GradientReducer {
 public:
  // 25 MB, as in PyTorch: a 100 Gbit/s link takes 2 ms for it, far more than it takes to start.
  static constexpr int64_t kBucketValues = 25 << 18;

  // For the gradients in a `stretch` of the flat buffer, which travel as `type`.
  GradientReducer(ParameterStore& store, Extent stretch, Group group, at::ScalarType type = at::kFloat,
                  int64_t bucket_values = kBucketValues);

  // To be called before the update's last backward pass through each parameter.
  void start();

  // Sends the rest, and waits for all of it.
  void finish();

  int64_t buckets_sent() const { return std::ssize(sent_); }

 private:
  struct Bucket {
    std::vector<Parameter*> parameters;
    at::Tensor grads;
    size_t unfinished = 0;
  };
  void send_next();

  Group group_;
  at::ScalarType type_;
  std::vector<Bucket> buckets_;
  std::vector<std::function<void()>> sent_;
};

}  // namespace diptych
