#include "nn/store.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/multiples.h"
#include "ops/autograd.h"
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

StateDict ParameterStore::buffers() const {
  StateDict found;
  for (const Module* module : model_.modules()) found.insert(module->buffers_.begin(), module->buffers_.end());
  return found;
}

StateDict ParameterStore::state() const {
  StateDict found = buffers();
  for (const Parameter* parameter : all()) found[parameter->name()] = parameter->value();
  return found;
}

void ParameterStore::initialize(int64_t seed) {
  // Drawn on the CPU, so that a seed gives the same model on every device.
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  assign([&](const Parameter& parameter) { return draw(parameter.shape(), parameter.init_, generator); });
}

void ParameterStore::add_initial(StateDict& state, const std::string& prefix, int64_t seed) const {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter* parameter : all()) {
    if (parameter->name().starts_with(prefix))
      state[parameter->name()] = draw(parameter->shape(), parameter->init_, generator);
  }
}

void ParameterStore::load(const StateDict& state) {
  const StateDict own = buffers();
  Shapes shapes;
  for (const Parameter* parameter : all()) shapes.emplace_back(parameter->name(), parameter->shape());
  for (const auto& [name, buffer] : own) shapes.emplace_back(name, buffer.sizes());
  check_matches(shapes, state);
  for (const auto& [name, buffer] : own) buffer.copy_(state.at(name).reshape(buffer.sizes()));
  assign([&](const Parameter& parameter) { return state.at(parameter.name()).to(at::kFloat).contiguous(); });
}

void ParameterStore::assign(const std::function<at::Tensor(const Parameter&)>& value_of) {
  for (Parameter* parameter : all()) {
    parameter->value_ = value_of(*parameter).to(runtime().device).view(parameter->shape());
    refresh(*parameter);
  }
  for (Module* module : model_.modules()) {
    for (auto& [name, buffer] : module->buffers_) buffer = buffer.to(runtime().device);
  }
}

// Each block is one stretch, with its vectors first, since optimizers treat them differently from matrices. The
// vectors outside blocks come before everything, and so are reduced last: a backward pass may never reach some of them.
std::vector<Parameter*> ParameterStore::in_flat_order() const {
  std::map<const Parameter*, const Module*> block_of;
  for (const Module* module : model_.modules()) {
    if (!module->is_block()) continue;
    for (const Parameter* parameter : module->parameters()) block_of[parameter] = module;
  }
  const auto is_vector = [](const Parameter* parameter) { return parameter->shape().size() < 2; };
  std::vector<Parameter*> order = trained_;
  std::ranges::stable_partition(order, [&](const Parameter* one) { return is_vector(one) && !block_of.contains(one); });
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first, order.end(), [&](const Parameter* one) { return block_of[one] != block_of[*first]; });
    std::stable_partition(first, end, is_vector);
    first = end;
  }
  return order;
}

void ParameterStore::make_trainable(int64_t ranks) {
  TORCH_CHECK(runtime().precision != Precision::kInt8, "a model in int8 cannot be trained");
  int64_t size = 0;
  for (Parameter* parameter : all()) {
    if (parameter->requires_grad) {
      trained_.push_back(parameter);
      size += round_up(parameter->size(), kAlignment);
    } else {
      parameter->value_ = parameter->value_.clone();  // It may view a checkpoint that the run will replace.
    }
  }
  size = round_up(size, ranks * kAlignment);
  flat_values_ = at::zeros(size, at::TensorOptions(runtime().device).dtype(at::kFloat));
  for (int64_t offset = 0; Parameter* parameter : in_flat_order()) {
    parameter->value_ =
        flat_values_.narrow(0, offset, parameter->size()).view(parameter->shape()).copy_(parameter->value_);
    parameter->leaf_ = ops::leaf(parameter->value_, [parameter](const at::Tensor& grad) {
      if (grad.defined()) parameter->grad().add(grad);
      parameter->grad().finish();
    });
    offset = extent(*parameter).end;
  }
  if (runtime().compute_type() != at::kFloat) flat_rounded_ = flat_values_.to(runtime().compute_type());
  for (Parameter* parameter : all()) refresh(*parameter);  // Which frees the old values before the gradients come.
  flat_grads_ = flat_values_.new_zeros(size);
  for (Parameter* parameter : trained_) parameter->grad_ = std::make_unique<Gradient>(view(flat_grads_, *parameter));
}

const at::Tensor& ParameterStore::flat_grads() {
  for (const Parameter* parameter : trained_) parameter->grad().sum();  // Zeroes those that nothing was added to.
  return flat_grads_;
}

ParameterStore::Extent ParameterStore::extent(const Parameter& parameter) {
  const int64_t begin = parameter.value().storage_offset();
  return {begin, begin + round_up(parameter.size(), kAlignment)};
}

at::Tensor ParameterStore::view(const at::Tensor& flat, const Parameter& parameter) {
  return flat.narrow(0, extent(parameter).begin, parameter.size()).view(parameter.shape());
}

void ParameterStore::clear_grads() {
  for (const Parameter* parameter : trained_) parameter->grad().clear();
}

at::Tensor ParameterStore::grad_norm() {
  static_assert(kAlignment % ops::kNormStep == 0);
  return ops::norm(flat_grads());
}

void ParameterStore::values_changed() {
  if (flat_rounded_.defined()) flat_rounded_.copy_(flat_values_);
}

// The matrix of a trained parameter views one of the flat buffers, and so follows it.
void ParameterStore::refresh(Parameter& parameter) const {
  parameter.aligned_copy_.reset();
  if (!parameter.matrix_) return;
  const bool is_rounded = parameter.is_trained() && parameter.matrix().type() != at::kFloat;
  parameter.matrix().assign(is_rounded ? view(flat_rounded_, parameter) : parameter.value());
}

void ParameterStore::broadcast_values(const Group& group) {
  if (group.size() == 1) return;
  group.broadcast(flat_values_);
  values_changed();
  for (Parameter* parameter : all()) {
    if (parameter->is_trained()) continue;
    group.broadcast(parameter->value());
    refresh(*parameter);
  }
}

void ParameterStore::broadcast_buffers(const Group& group) const {
  for (const auto& [name, buffer] : buffers()) group.broadcast(buffer);
}

}  // namespace diptych
