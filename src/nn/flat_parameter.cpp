#include "nn/flat_parameter.h"

#include <algorithm>

#include "base/multiples.h"

namespace diptych {

FlatParameter::FlatParameter(Module& block, std::vector<Parameter*> parameters, int64_t stage, int64_t slices)
    : block_(block), parameters_(std::move(parameters)), stage_(stage), slices_(slices), starts_{0} {
  for (Parameter* parameter : parameters_) {
    parameter->divided_in_ = this;
    starts_.push_back(starts_.back() + round_up(parameter->size(), kParameterAlignment));
  }
  starts_.back() = round_up(starts_.back(), slices * kParameterAlignment);
}

at::ScalarType FlatParameter::type_of(const Parameter& parameter) {
  return parameter.is_matrix() ? parameter.matrix().type() : at::kFloat;
}

Extent FlatParameter::part_in(int64_t slice, const Parameter& parameter) const {
  const int64_t start = starts_[std::ranges::find(parameters_, &parameter) - parameters_.begin()];
  const auto within = [&](int64_t edge) {
    return std::clamp<int64_t>(edge * (size() / slices_) - start, 0, parameter.size());
  };
  return {within(slice), within(slice + 1)};
}

Extent FlatParameter::place(int64_t slice, int64_t offset) {
  const int64_t length = size() / slices_;
  const auto within = [&](int64_t start) { return offset + std::clamp<int64_t>(start - slice * length, 0, length); };
  for (size_t i = 0; i < parameters_.size(); ++i)
    parameters_[i]->extent_ = {within(starts_[i]), within(starts_[i + 1])};
  return extent();
}

at::Tensor FlatParameter::view(const at::Tensor& whole, size_t index) const {
  const Parameter& parameter = *parameters_[index];
  return whole.defined() ? whole.narrow(0, starts_[index], parameter.size()).view(parameter.shape()) : whole;
}

void FlatParameter::attach_values(const at::Tensor& whole) const {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Parameter& parameter = *parameters_[i];
    parameter.value_ = view(whole, i);
    if (parameter.is_matrix())
      whole.defined() ? parameter.matrix().assign(parameter.value_) : parameter.matrix().release();
  }
}

void FlatParameter::attach_grads(const at::Tensor& whole) const {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i]->grad().move_to(view(whole, i));
    const Extent padding{starts_[i] + parameters_[i]->size(), starts_[i + 1]};
    if (whole.defined() && padding.size() > 0) padding.of(whole).zero_();
  }
}

}  // namespace diptych
