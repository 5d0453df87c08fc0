#include "nn/store.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>

#include "base/error.h"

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
  assign([generator](const Parameter& parameter) { return draw(parameter.shape(), parameter.init_, generator); });
}

void ParameterStore::add_initial(StateDict& state, const std::function<bool(const Parameter&)>& is_new,
                                 int64_t seed) const {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Parameter* parameter : all()) {
    if (is_new(*parameter)) state[parameter->name()] = draw(parameter->shape(), parameter->init_, generator);
  }
}

void ParameterStore::load(const StateDict& state) {
  const StateDict own = buffers();
  Shapes shapes;
  for (const Parameter* parameter : all()) shapes.emplace_back(parameter->name(), parameter->shape());
  for (const auto& [name, buffer] : own) shapes.emplace_back(name, buffer.sizes());
  check_matches(shapes, state);
  for (const auto& [name, buffer] : own) buffer.copy_(state.at(name).reshape(buffer.sizes()));
  assign([state](const Parameter& parameter) { return state.at(parameter.name()).to(at::kFloat).contiguous(); });
}

void ParameterStore::replace(const StateDict& state) {
  Shapes shapes;
  for (const Parameter* parameter : all()) {
    if (state.contains(parameter->name())) shapes.emplace_back(parameter->name(), parameter->shape());
  }
  check_matches(shapes, state);
  assign([state, before = deferred_](const Parameter& parameter) {
    const auto found = state.find(parameter.name());
    if (found != state.end()) return found->second.to(at::kFloat).contiguous();
    return before ? before(parameter) : parameter.value();
  });
}

void ParameterStore::assign(ValueOf value_of) {
  for (Module* module : model_.modules()) {
    for (auto& [name, buffer] : module->buffers_) buffer = buffer.to(runtime().device);
  }
  if (runtime().defers_weights) {
    deferred_ = std::move(value_of);
    return;
  }
  for (Parameter* parameter : all()) {
    parameter->value_ = value_of(*parameter).to(runtime().device).view(parameter->shape());
    refresh(*parameter);
  }
}

// The matrix of a trained parameter views one of the flat buffers, and so follows it.
void ParameterStore::refresh(Parameter& parameter) const {
  parameter.aligned_copy_.reset();
  if (!parameter.matrix_) return;
  Matrix& matrix = parameter.matrix();
  if (!parameter.is_trained()) {
    matrix.assign(parameter.value());
  } else if (flat_rounded_.defined() && matrix.type() != at::kFloat) {
    matrix.assign(view(flat_rounded_, parameter));
  } else {
    matrix.follow(parameter.value());
  }
}

void ParameterStore::broadcast_buffers() const {
  for (const auto& [name, buffer] : buffers()) mesh().world.broadcast(buffer);
}

}  // namespace diptych
