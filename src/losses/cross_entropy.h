#pragma once

#include <ATen/core/Tensor.h>

namespace diptych {

// Of a batch, and not yet divided by its size.
struct CrossEntropy {
  at::Tensor totals;    // The loss, and the right answers. One to a mixed image counts as much as its share.
  at::Tensor gradient;  // Of the loss, by the logits.
};

// `targets` is [images, classes], with rows that add up to 1. `smoothing` is the share that is spread over all classes.
CrossEntropy cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing);

}  // namespace diptych
