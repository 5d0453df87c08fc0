#pragma once

#include <optional>

#include "train/probe/discriminant.h"

namespace diptych {

// The mean of the classes' own accuracies.
struct Estimate {
  double accuracy, standard_error;
};
Estimate balanced_accuracy(const at::Tensor& guesses, const at::Tensor& labels);

struct FittedHead {
  LinearHead head;
  std::optional<Estimate> estimate;  // By cross-validation, over the classes that have two samples or more.
};

// The sum of a discriminant and of the zero-shot head of the `prompts`, if there is one. Cross-validation decides how
// much each counts, and the discriminant's shrinkage. docs/classifiers.md has the method.
FittedHead fit_head(const at::Tensor& features, const at::Tensor& labels, int64_t classes,
                    const std::optional<LinearHead>& prompts);

}  // namespace diptych
