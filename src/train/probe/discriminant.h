#pragma once

#include <ATen/core/Tensor.h>

namespace diptych {

// logits = features weight' + bias
struct LinearHead {
  at::Tensor weight, bias;

  at::Tensor operator()(const at::Tensor& features) const { return features.mm(weight.t()).add_(bias); }
  LinearHead scaled(double factor) const { return {weight.mul(factor), bias.mul(factor)}; }
  LinearHead operator+(const LinearHead& other) const { return {weight.add(other.weight), bias.add(other.bias)}; }
};

// Linear discriminant analysis: each class is a Gaussian about its mean, all with one covariance, and all are equally
// likely, however many samples they have. On the CPU.
class Discriminant {
 public:
  // `features` are [samples, width]. Some of the `classes` may have no samples.
  Discriminant(const at::Tensor& features, const at::Tensor& labels, int64_t classes);

  // The mean of the classes' means.
  const at::Tensor& centre() const { return centre_; }

  // With a covariance that is `shrinkage` of the way from the samples' own to a sphere. Its logits are in units of a
  // sample's squared distance from its class, whatever the shrinkage and the width.
  LinearHead head(double shrinkage) const;

 private:
  at::Tensor counts_, centre_;
  at::Tensor means_;  // [classes, width], from the centre. Zero for a class without samples.
  at::Tensor axes_;  // Of the covariance, each as long as the samples' spread along it. Their squares sum to 1 at most.
  double degrees_of_freedom_;
  double variance_;  // The mean squared distance of a sample from its class.
};

}  // namespace diptych
