#include "train/probe/discriminant.h"

#include <ATen/ops/linalg_eigh.h>

#include <cmath>

namespace diptych {
namespace {

// Where no class has two samples, this share of the samples' spread is taken to lie within classes. It counts as one
// more sample elsewhere.
constexpr double kShareWithinClasses = 0.6;
constexpr double kTiny = 1e-20;

// Orthogonal rows with the same `rows' rows`, by way of the smaller of the two Gram matrices.
at::Tensor principal_axes(const at::Tensor& rows) {
  if (rows.size(0) < rows.size(1)) return std::get<1>(at::linalg_eigh(rows.mm(rows.t()))).t().mm(rows);
  const auto [squares, directions] = at::linalg_eigh(rows.t().mm(rows));
  return directions.mul(squares.clamp_min(0).sqrt()).t();
}

double sum_of_squares(const at::Tensor& x) { return x.square().sum(at::kDouble).item<double>(); }

}  // namespace

Discriminant::Discriminant(const at::Tensor& features, const at::Tensor& labels, int64_t classes)
    : counts_(labels.bincount({}, classes).to(at::kFloat).unsqueeze(1)) {
  const at::Tensor is_present = counts_.gt(0);
  const auto present = is_present.sum().item<double>();
  means_ = features.new_zeros({classes, features.size(1)}).index_add_(0, labels, features).div_(counts_.clamp_min(1));
  const at::Tensor residuals = features.sub(means_.index_select(0, labels));
  centre_ = means_.sum(0).div_(present);
  means_.sub_(centre_).mul_(is_present);

  const double scatter =
      sum_of_squares(residuals) + kShareWithinClasses * sum_of_squares(means_) / std::max(present - 1, 1.0);
  degrees_of_freedom_ = static_cast<double>(features.size(0)) - present + 1;
  variance_ = scatter / degrees_of_freedom_ + kTiny;
  axes_ = principal_axes(residuals.div(std::sqrt(scatter + kTiny)));
}

// By Woodbury's identity, the inverse of the covariance takes a share off each axis and leaves all else as it is.
LinearHead Discriminant::head(double shrinkage) const {
  const double stretch = static_cast<double>(means_.size(1)) * (1 - shrinkage) / shrinkage;
  const at::Tensor spreads = axes_.square().sum(1);
  const at::Tensor cuts = spreads.mul(stretch).add_(1).reciprocal_().mul_(stretch);
  const at::Tensor weight = means_.sub(means_.mm(axes_.t()).mul_(cuts).mm(axes_));

  // The variance that is left. The cuts fit the samples that they came from, so it is taken as if each were left out.
  const double leverage = spreads.dot(cuts).item<double>() / degrees_of_freedom_;
  const double noise = variance_ * (1 - spreads.square().dot(cuts).item<double>()) / (1 - leverage);

  // The mean of n samples is further from everything than its class is, by their variance over n. That would count
  // against small classes. With few samples, its distance from the centre is mostly chance too, so it is evened out.
  const at::Tensor is_present = counts_.flatten().gt(0), inverses = counts_.flatten().clamp_min(1).reciprocal_();
  const at::Tensor distances = weight.mul(means_).sum(1).clamp_min_(kTiny);
  const at::Tensor excess = inverses.mul(noise);
  const at::Tensor usual = distances.sub(excess).masked_select(is_present).mean().add(excess).clamp_min_(kTiny);
  const at::Tensor lengths = usual.div(distances).pow(inverses.div(2)).mul_(is_present);

  // A class's evidence counts n / (n + 1). One without samples is as far away as any.
  at::Tensor trust = inverses.add(1).reciprocal_();
  trust = trust.div(trust.masked_select(is_present).mean());
  const at::Tensor squares = lengths.square().mul_(distances).sub_(excess).mul_(trust);
  const at::Tensor rows = weight.mul(lengths.mul(trust).unsqueeze(1));
  const at::Tensor bias =
      squares.masked_fill(is_present.logical_not(), distances.max()).div_(-2).sub_(rows.mv(centre_));
  return LinearHead{rows, bias}.scaled(sum_of_squares(means_) / distances.sum().item<double>() / variance_);
}

}  // namespace diptych
