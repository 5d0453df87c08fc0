#include "params/gradient_sum.h"

#include <algorithm>
#include <utility>

namespace diptych {

GradientSum::GradientSum(ParameterStore& store, Group group, int64_t bucket_values) : group_(std::move(group)) {
  if (group_.size() == 1) return;
  std::vector<Parameter*> backwards = store.trained();
  std::ranges::sort(backwards, std::greater(), &Parameter::offset_);
  const at::Tensor& grads = store.flat_grads();
  int64_t end = grads.size(0);
  Bucket bucket;
  for (Parameter* parameter : backwards) {
    bucket.parameters.push_back(parameter);
    if (end - parameter->offset_ < bucket_values && parameter != backwards.back()) continue;
    bucket.grads = grads.slice(0, parameter->offset_, end);
    buckets_.push_back(std::exchange(bucket, {}));
    end = parameter->offset_;
  }
}

void GradientSum::start() {
  for (Bucket& bucket : buckets_) {
    bucket.unfinished = bucket.parameters.size();
    for (Parameter* parameter : bucket.parameters) {
      parameter->on_finished_ = [this, &bucket] {
        --bucket.unfinished;
        while (sent_.size() < buckets_.size() && buckets_[sent_.size()].unfinished == 0) send_next();
      };
    }
  }
}

void GradientSum::finish() {
  while (sent_.size() < buckets_.size()) send_next();
  for (const auto& wait : std::exchange(sent_, {})) wait();
  for (const Bucket& bucket : buckets_) {
    for (Parameter* parameter : bucket.parameters) parameter->grad_is_in_flight_ = false;
  }
}

void GradientSum::send_next() {
  const Bucket& bucket = buckets_[sent_.size()];
  for (Parameter* parameter : bucket.parameters) {
    parameter->grad();  // Zeroes it if nothing was added.
    parameter->on_finished_ = nullptr;
    parameter->grad_is_in_flight_ = true;
  }
  sent_.push_back(group_.start_all_reduce(bucket.grads));
}

}  // namespace diptych
