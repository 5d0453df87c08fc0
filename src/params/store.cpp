#include "params/store.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/multiples.h"
#include "ops/reductions.h"

namespace diptych {
namespace {

constexpr size_t kNamesListed = 8;

using Shapes = std::vector<std::pair<std::string, at::IntArrayRef>>;

// A scalar is stored as [] by some models and as [1] by others.
bool fits(const at::Tensor& tensor, at::IntArrayRef shape) {
  return tensor.sizes().equals(shape) || (shape.empty() && tensor.numel() == 1);
}

at::Tensor draw(at::IntArrayRef shape, Init init, const at::Generator& generator) {
  const at::Tensor value = at::empty(shape, at::kFloat);
  if (init.kind == Init::Kind::kConstant) return value.fill_(init.value);
  if (init.kind == Init::Kind::kNormal) return value.normal_(0, init.value, generator);
  return value.uniform_(-init.value, init.value, generator);
}

void check_matches(const Shapes& shapes, const StateDict& state) {
  std::vector<std::string> missing;
  std::vector<std::string> misshapen;
  std::set<std::string> wanted;
  for (const auto& [name, shape] : shapes) {
    wanted.insert(name);
    const auto found = state.find(name);
    if (found == state.end()) {
      missing.push_back(name);
    } else if (!fits(found->second, shape)) {
      misshapen.push_back(concat(name, " is ", found->second.sizes(), " and not ", shape));
    }
  }
  std::vector<std::string> surplus;
  for (const auto& [name, tensor] : state) {
    if (!wanted.contains(name)) surplus.push_back(name);
  }

  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back("missing keys: " + join_some(missing, kNamesListed));
  if (!surplus.empty()) faults.push_back("surplus keys: " + join_some(surplus, kNamesListed));
  if (!misshapen.empty()) faults.push_back("wrong shapes: " + join_some(misshapen, kNamesListed));
  if (!faults.empty()) fail(join(faults, "; "));
}

}  // namespace

Parameter* ParameterStore::declare(std::string name, std::vector<int64_t> shape, Init init) {
  parameters_.push_back(std::make_unique<Parameter>(std::move(name), std::move(shape), init));
  return parameters_.back().get();
}

const at::Tensor* ParameterStore::declare_buffer(const std::string& name, at::Tensor initial) {
  return &(buffers_[name] = std::move(initial));
}

std::vector<Parameter*> ParameterStore::trained() const {
  std::vector<Parameter*> found;
  for (const auto& parameter : parameters_) {
    if (!parameter->is_locked_) found.push_back(parameter.get());
  }
  return found;
}

void ParameterStore::sort_by(const std::function<int(const std::string&)>& rank) {
  std::ranges::stable_sort(parameters_, {}, [&](const auto& parameter) { return rank(parameter->name()); });
}

void ParameterStore::initialize(int64_t seed) {
  // Drawn on the CPU, so that a seed gives the same model on every device.
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const auto& parameter : parameters_) {
    parameter->value_ = draw(parameter->shape(), parameter->init_, generator).to(runtime_.device);
  }
  for (auto& [name, buffer] : buffers_) buffer = buffer.to(runtime_.device);
  values_changed();
}

void ParameterStore::add_initial(StateDict& state, const std::string& prefix, int64_t seed) const {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const auto& parameter : parameters_) {
    if (parameter->name().starts_with(prefix))
      state[parameter->name()] = draw(parameter->shape(), parameter->init_, generator);
  }
}

void ParameterStore::load(const StateDict& state) {
  Shapes shapes;
  for (const auto& parameter : parameters_) shapes.emplace_back(parameter->name(), parameter->shape());
  for (const auto& [name, buffer] : buffers_) shapes.emplace_back(name, buffer.sizes());
  check_matches(shapes, state);
  for (auto& [name, buffer] : buffers_) {
    buffer = state.at(name).to(buffer.scalar_type()).clone().to(runtime_.device).view(buffer.sizes());
  }
  for (const auto& parameter : parameters_) {
    parameter->value_ =
        state.at(parameter->name()).to(at::kFloat).contiguous().to(runtime_.device).view(parameter->shape());
  }
  values_changed();
}

void ParameterStore::make_trainable(int64_t ranks) {
  TORCH_CHECK(runtime_.precision != Precision::kInt8, "a model in int8 cannot be trained");
  // Vectors first: optimizers treat them differently from matrices, and each kind is then one stretch.
  int64_t size = 0;
  for (const bool vectors : {true, false}) {
    for (Parameter* parameter : trained()) {
      if (vectors != (parameter->shape().size() < 2)) continue;
      parameter->offset_ = size;
      size = extent(*parameter).end;
    }
  }
  size = round_up(size, ranks * kAlignment);
  flat_values_ = at::zeros(size, at::TensorOptions(runtime_.device).dtype(at::kFloat));
  for (const auto& parameter : parameters_) {
    // A locked one is copied too: it may view a checkpoint that the run will replace.
    parameter->value_ =
        parameter->is_locked_ ? parameter->value_.clone() : view(flat_values_, *parameter).copy_(parameter->value_);
    if (parameter->is_locked_) refresh_matrix(*parameter);
  }
  if (runtime_.compute_type() != at::kFloat) flat_rounded_ = flat_values_.new_empty(size, runtime_.compute_type());
  values_changed();
  flat_grads_ = flat_values_.new_zeros(size);
  for (Parameter* parameter : trained()) parameter->grad_ = view(flat_grads_, *parameter);
}

const at::Tensor& ParameterStore::flat_grads() {
  for (Parameter* parameter : trained()) parameter->grad();  // Zeroes those that nothing was added to.
  return flat_grads_;
}

ParameterStore::Extent ParameterStore::extent(const Parameter& parameter) {
  return {parameter.offset_, parameter.offset_ + round_up(parameter.size(), kAlignment)};
}

at::Tensor ParameterStore::view(const at::Tensor& flat, const Parameter& parameter) {
  return flat.narrow(0, parameter.offset_, parameter.size()).view(parameter.shape());
}

void ParameterStore::clear_grads() {
  for (const auto& parameter : parameters_) parameter->grad_is_stale_ = true;
}

at::Tensor ParameterStore::grad_norm() {
  static_assert(kAlignment % ops::kNormStep == 0);
  return ops::norm(flat_grads());
}

void ParameterStore::values_changed() {
  if (flat_rounded_.defined()) flat_rounded_.copy_(flat_values_);
  for (const auto& parameter : parameters_) {
    parameter->aligned_copy_.reset();
    if (!parameter->is_locked_ || !is_trainable()) refresh_matrix(*parameter);
  }
}

void ParameterStore::refresh_matrix(Parameter& parameter) const {
  if (!parameter.is_factor_) return;
  const bool has_rounded = flat_rounded_.defined() && !parameter.is_locked_;
  parameter.matrix_ =
      (has_rounded ? view(flat_rounded_, parameter) : parameter.value_).flatten(1).to(runtime_.compute_type());
  parameter.in_integers_ = runtime_.precision == Precision::kInt8 && parameter.rounding_ == Rounding::kAllowed;
  parameter.frozen_.clear();
}

void ParameterStore::share_values(const Group& group) {
  if (group.size() == 1) return;
  group.broadcast(flat_values_);
  values_changed();
  for (const auto& parameter : parameters_) {
    if (!parameter->is_locked_) continue;
    group.broadcast(parameter->value_);
    refresh_matrix(*parameter);
  }
}

void ParameterStore::share_buffers(const Group& group) const {
  for (const auto& [name, buffer] : buffers_) group.broadcast(buffer);
}

}  // namespace diptych
