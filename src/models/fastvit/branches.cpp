#include "models/fastvit/branches.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/constant_pad_nd.h>

#include "nn/embedding.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "ops/bias_gelu.h"
#include "ops/convolution.h"
#include "ops/depthwise.h"

namespace diptych {
namespace {

at::Tensor widened_to(int64_t side, const at::Tensor& weight) {
  const int64_t border = (side - weight.size(2)) / 2;
  return at::constant_pad_nd(weight, {border, border, border, border});
}

at::Tensor for_each_output(const at::Tensor& values) { return values.view({-1, 1, 1, 1}); }

}  // namespace

at::Tensor Foldable::scaling_filter(const at::Tensor& scale) const {
  const at::Tensor pointwise = kind_.is_depthwise ? for_each_output(scale) : scale.diag().unsqueeze(2).unsqueeze(3);
  return widened_to(kind_.shape.side, pointwise);
}

at::Tensor Foldable::forward(const at::Tensor& x, Statistics statistics) const {
  const bool needs_backward = at::GradMode::is_enabled() && (x.requires_grad() || is_trained());
  if (statistics == Statistics::kRunning && !needs_backward) return run(*ready(), x);
  {
    const std::scoped_lock lock(mutex_);
    kept_.reset();
  }
  const at::Tensor y = sum(x, statistics);
  return kind_.has_gelu ? gelu(y.flatten(0, 2), Gelu::kExact).value.view(y.sizes()) : y;
}

std::shared_ptr<const Foldable::Ready> Foldable::ready() const {
  const std::scoped_lock lock(mutex_);
  if (kept_) return kept_;
  Ready made{fold()};
  at::Tensor& weight = made.filter.weight;
  if (kind_.is_depthwise) {
    weight = weight.flatten(1).t().contiguous().t().view(weight.sizes());  // The order in which a CPU reads it.
  } else {
    weight = weight.to(runtime().compute_type());
    if (kind_.shape.side == 1)
      made.matrix = ops::pack_matrix(weight.flatten(1), runtime().precision == Precision::kInt8);
  }
  auto shared = std::make_shared<const Ready>(std::move(made));
  if (!is_trained()) kept_ = shared;
  return shared;
}

at::Tensor Foldable::run(const Ready& ready, const at::Tensor& x) const {
  const auto& [weight, bias] = ready.filter;
  const auto with_gelu = [&](const at::Tensor& y) {
    return ops::bias_gelu(y.flatten(0, 2), bias, Gelu::kExact).to(at::kFloat).view(y.sizes());
  };
  if (kind_.is_depthwise) {
    const at::Tensor y = ops::depthwise(x, weight, kind_.has_gelu ? at::Tensor() : bias, kind_.shape.stride);
    return kind_.has_gelu ? with_gelu(y) : y;
  }
  TORCH_CHECK(kind_.has_gelu, "a dense convolution is folded only with the GELU that takes its bias");
  const at::Tensor factor = x.to(weight.scalar_type());
  if (kind_.shape.side > 1) return with_gelu(ops::convolution(factor, weight, kind_.shape.stride));
  const at::Tensor rows = ops::packed_linear(factor.flatten(0, 2), ready.matrix, bias, Gelu::kExact);
  return rows.to(at::kFloat).unflatten(0, x.sizes().slice(0, 3));
}

ParallelConvolutions::ParallelConvolutions(const Scope& scope, const FilterKind& kind,
                                           const std::vector<Branch>& branches, bool has_identity)
    : Foldable(scope, kind), identity_(make_if<BatchNorm>(has_identity, child("identity"), kind.shape.outputs)) {
  for (const Branch& branch : branches) {
    Convolution::Shape shape = kind.shape;
    shape.side = branch.side;
    const Init init =
        branch.init.value_or(Init::by_fan_in((kind.is_depthwise ? 1 : shape.inputs) * shape.side * shape.side));
    const Scope place = child(concat(branch.name, ".conv"));
    branches_.push_back({make_if<Depthwise>(kind.is_depthwise, place, shape, init, std::nullopt),
                         make_if<Convolution>(!kind.is_depthwise, place, shape, init),
                         std::make_unique<BatchNorm>(child(concat(branch.name, ".bn")), shape.outputs)});
  }
}

at::Tensor ParallelConvolutions::sum(const at::Tensor& x, Statistics statistics) const {
  at::Tensor total = identity_ ? (*identity_)(x, statistics, {.relu = false}) : at::Tensor();
  for (const auto& [depthwise, dense, norm] : branches_) {
    const at::Tensor y = depthwise ? (*depthwise)(x) : (*dense)(x.to(runtime().compute_type())).to(at::kFloat);
    total = (*norm)(y, statistics, {.shortcut = total, .relu = false});
  }
  return total;
}

FoldedFilter ParallelConvolutions::fold() const {
  FoldedFilter total;
  const auto add = [&](const at::Tensor& weight, const at::Tensor& bias) {
    total = total.weight.defined() ? FoldedFilter{total.weight.add(weight), total.bias.add(bias)}
                                   : FoldedFilter{weight, bias};
  };
  for (const auto& [depthwise, dense, norm] : branches_) {
    const auto [scale, shift] = norm->as_affine();
    const at::Tensor& weight = (depthwise ? depthwise->weight() : dense->parameter()).value();
    add(widened_to(kind().shape.side, weight.mul(for_each_output(scale))), shift);
  }
  if (identity_) {
    const auto [scale, shift] = identity_->as_affine();
    add(scaling_filter(scale), shift);
  }
  return total;
}

ParallelConvolutions mobile_one(const Scope& scope, const FilterKind& kind, bool has_pointwise_branch) {
  const Convolution::Shape& shape = kind.shape;
  std::vector<ParallelConvolutions::Branch> branches{{"conv_kxk.0", shape.side}};
  if (shape.side > 1 && has_pointwise_branch) branches.push_back({"conv_scale", 1});
  return {scope, kind, branches, shape.inputs == shape.outputs && shape.stride == 1};
}

at::Tensor ChannelScale::factors() const { return tracked_copy(gamma_).flatten(); }

RepMixer::RepMixer(const Scope& scope, int64_t width)
    : Foldable(scope, {.shape = {width, width, 3}}),
      norm_(child("norm.identity"), width),
      mixer_(mobile_one(child("mixer"), kind())),
      scale_(child("layer_scale"), width) {}

at::Tensor RepMixer::sum(const at::Tensor& x, Statistics statistics) const {
  const at::Tensor mixed = mixer_.sum(x, statistics);
  return add_scaled(x, mixed.sub(norm_(x, statistics, {.relu = false})), scale_.factors());
}

FoldedFilter RepMixer::fold() const {
  const auto [weight, bias] = mixer_.fold();
  const auto [scale, shift] = norm_.as_affine();
  const at::Tensor gamma = scale_.factors();
  return {weight.mul(for_each_output(gamma)).add_(scaling_filter(gamma.mul(scale).neg_().add_(1))),
          bias.sub(shift).mul_(gamma)};
}

}  // namespace diptych
