#include "nn/mlp.h"

#include "nn/dropout.h"
#include "ops/autograd.h"
#include "ops/bias_gelu.h"

namespace diptych {
namespace {

Init bias_init(const Mlp::Options& options, int64_t inputs) {
  return options.zero_biases ? Init::constant(0) : Init::by_fan_in(inputs);
}

std::vector<int64_t> matrix_shape(const Mlp::Options& options, int64_t outputs, int64_t inputs) {
  if (options.as_convolutions) return {outputs, inputs, 1, 1};
  return {outputs, inputs};
}

}  // namespace

Activation gelu(const at::Tensor& x, Gelu form) {
  const at::Tensor input = x.detach(), no_bias = input.new_zeros(x.size(1), at::kFloat);
  const auto activate = [=] { return ops::bias_gelu(input, no_bias, form); };
  const auto backward = [=](const at::Tensor& dy) {
    return ops::Tensors{std::get<0>(ops::bias_gelu_backward(dy.contiguous(), input, no_bias, form))};
  };
  return {ops::with_backward(activate(), x, backward), activate};
}

Mlp::Mlp(const Scope& scope, const Options& options)
    : Layer(scope),
      first_(child(options.names[0]), matrix_shape(options, options.hidden, options.width), options.first,
             bias_init(options, options.width), options.arithmetic),
      second_(child(options.names[1]), matrix_shape(options, options.width, options.hidden), options.second,
              bias_init(options, options.hidden), options.arithmetic),
      form_(options.gelu) {
  for (Linear* layer : {&first_, &second_}) layer->set_roles({LoraTarget::kMlp});
}

at::Tensor Mlp::forward(const Activation& x, const ops::Mask& mask) const {
  const auto is_plain = [](const Linear& layer) { return !layer.has_hooks() && !layer.is_adapted(); };
  if (mask.rate == 0 && is_plain(first_) && is_plain(second_)) return first_.through_gelu_into(second_, x, form_);
  return second_(drop(gelu(first_(x), form_), mask));
}

}  // namespace diptych
