#pragma once

#include "nn/activation.h"
#include "nn/lora/adapter.h"

namespace diptych {

// y = x W' + b on rows. The product and the result are in the type of the weight's matrix.
class Linear : public Layer<at::Tensor(const Activation&)> {
 public:
  // `shape` is [outputs, inputs], or a convolution's whose other dimensions make up the inputs.
  Linear(const Scope& scope, const std::vector<int64_t>& shape, Init weight,
         std::optional<Init> bias = Init::constant(0), Arithmetic arithmetic = Arithmetic::kAny);

  Parameter& weight() const { return weight_; }
  void set_roles(std::vector<LoraTarget> roles) { adapter_.roles = std::move(roles); }
  bool is_adapted() const { return adapter_.is_attached(); }
  at::Tensor bias() const { return bias_ != nullptr ? bias_->tracked() : at::Tensor(); }

  struct Outputs {
    int64_t first, count;
  };
  Outputs all_outputs() const { return {0, weight_.shape()[0]}; }

  // Only some outputs. A `bias` for all outputs takes the place of the layer's own.
  at::Tensor slice(const Activation& x, Outputs outputs, const at::Tensor& bias = {}) const;

  // `x` in the type of the product, which layers that share an input need do only once.
  Activation as_factor(const Activation& x) const;

  // next(GELU(this layer(x))), with the GELU fused into the product before it in each pass. It runs no hooks,
  // and no adapters.
  at::Tensor through_gelu_into(const Linear& next, const Activation& x, Gelu form) const;

 private:
  at::Tensor forward(const Activation& x) const override { return product(x, all_outputs(), bias()); }
  at::Tensor product(const Activation& x, Outputs outputs, const at::Tensor& bias) const;
  at::Tensor multiply(const at::Tensor& rows, Outputs outputs, const at::Tensor& bias) const;
  at::Tensor with_backward(const at::Tensor& y, const Activation& x, Outputs outputs, const at::Tensor& bias,
                           const Adapter::Pass& adapted = {}) const;
  at::Tensor matrix(Outputs outputs) const { return weight_.matrix().values().narrow(0, outputs.first, outputs.count); }

  Parameter& weight_;
  Parameter* bias_;
  Adapter adapter_{*this, weight_};
};

}  // namespace diptych
