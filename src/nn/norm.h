#pragma once

#include "nn/activation.h"
#include "nn/module.h"
#include "ops/add_layer_norm.h"

namespace diptych {

// Called as a function, it takes [..., width] and gives fp32. The other forms give rows for a Linear.
class LayerNorm : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  LayerNorm(const Scope& scope, int64_t width, double eps);

  // Adds the stream's branch to its residual, and normalises the sum.
  Activation after_adding(Stream& stream) const;

  // The same in fp32, for a block that goes on from the normalised sum.
  Activation of_sum(Stream stream) const {
    return with_hooks([&] { return normalize(stream, at::kFloat); });
  }

  // For a norm inside a branch. It keeps nothing for the backward pass but what `x` keeps.
  Activation for_linear(const Activation& x) const;

 private:
  at::Tensor forward(const at::Tensor& x) const override;
  Activation normalize(Stream& stream, at::ScalarType type) const;
  ops::Normalized compute(const at::Tensor& x, const at::Tensor& branch, at::ScalarType type) const;

  Parameter& gamma_;
  Parameter& beta_;
  double eps_;
  at::ScalarType factor_type_;
};

// x + branch * factors, in fp32, with a factor for each channel.
at::Tensor add_scaled(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& factors);

// Multiplies each channel by a learned factor. Without an initial value it has no parameter and does nothing.
class LayerScale : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  LayerScale(const Scope& scope, int64_t width, std::optional<double> initial)
      : Layer(scope), gamma_(initial ? &declare("gamma", {width}, Init::constant(*initial)) : nullptr) {}

 private:
  at::Tensor forward(const at::Tensor& x) const override { return gamma_ != nullptr ? x.mul(gamma_->tracked()) : x; }

  Parameter* gamma_;
};

}  // namespace diptych
