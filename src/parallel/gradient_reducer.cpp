#include "parallel/gradient_reducer.h"

#include <algorithm>
#include <utility>

namespace diptych {

GradientReducer::GradientReducer(ParameterStore& store, Extent stretch, Group group, at::ScalarType type,
                                 int64_t bucket_values)
    : group_(std::move(group)), type_(type) {
  if (group_.size() == 1) return;
  std::vector<Parameter*> backwards = store.trained();
  const auto offset = [](const Parameter* parameter) { return parameter->extent().begin; };
  std::erase_if(backwards, [&](const Parameter* one) {
    return one->extent().size() == 0 || offset(one) < stretch.begin || offset(one) >= stretch.end;
  });
  std::ranges::sort(backwards, std::greater(), offset);
  const at::Tensor& grads = store.flat_grads();
  int64_t end = stretch.end;
  Bucket bucket;
  for (Parameter* parameter : backwards) {
    bucket.parameters.push_back(parameter);
    if (end - offset(parameter) < bucket_values && parameter != backwards.back()) continue;
    bucket.grads = grads.slice(0, offset(parameter), end);
    buckets_.push_back(std::exchange(bucket, {}));
    end = offset(parameter);
  }
}

void GradientReducer::start() {
  for (Bucket& bucket : buckets_) {
    bucket.unfinished = bucket.parameters.size();
    for (const Parameter* parameter : bucket.parameters) {
      parameter->grad().on_finish([this, &bucket] {
        --bucket.unfinished;
        while (sent_.size() < buckets_.size() && buckets_[sent_.size()].unfinished == 0) send_next();
      });
    }
  }
}

void GradientReducer::finish() {
  while (sent_.size() < buckets_.size()) send_next();
  for (const auto& wait : std::exchange(sent_, {})) wait();
  for (const Bucket& bucket : buckets_) {
    for (const Parameter* parameter : bucket.parameters) parameter->grad().set_in_flight(false);
  }
}

void GradientReducer::send_next() {
  const Bucket& bucket = buckets_[sent_.size()];
  for (const Parameter* parameter : bucket.parameters) {
    parameter->grad().sum();  // Zeroes it if nothing was added.
    parameter->grad().on_finish(nullptr);
    parameter->grad().set_in_flight(true);
  }
  const at::Tensor sum = bucket.grads.to(type_);
  sent_.emplace_back([&bucket, sum, wait = group_.start_all_reduce(sum)] { wait(), bucket.grads.copy_(sum); });
}

}  // namespace diptych
