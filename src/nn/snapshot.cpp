#include "base/error.h"
#include "nn/store.h"

namespace diptych {
namespace {

// A piece at a time, so that it takes no third copy of a model.
void swap_contents(const at::Tensor& a, const at::Tensor& b) {
  constexpr int64_t kPiece = 1 << 22;
  for (int64_t first = 0; first < a.numel(); first += kPiece) {
    const at::Tensor left = a.view(-1).slice(0, first, first + kPiece), held = left.clone();
    const at::Tensor right = b.view(-1).slice(0, first, first + kPiece);
    left.copy_(right);
    right.copy_(held);
  }
}

}  // namespace

void Snapshot::move_towards(const at::Tensor& other_values, const StateDict& other_buffers, double share) {
  values.lerp_(other_values, share);
  for (const auto& [name, buffer] : buffers)
    buffer.is_floating_point() ? buffer.lerp_(other_buffers.at(name), share) : buffer.copy_(other_buffers.at(name));
}

Snapshot ParameterStore::snapshot(const StateDict& state) const {
  const auto given = [&](const std::string& name, int64_t size) {
    const auto found = state.find(name);
    if (found != state.end() && found->second.numel() != size) fail(name, " is ", found->second.sizes());
    return found != state.end() ? found->second : at::Tensor();
  };
  Snapshot copy{flat_values_.clone(), buffers()};
  for (const Parameter* parameter : trained_) {
    if (const at::Tensor value = given(parameter->name(), parameter->size()); value.defined())
      copy_own_part(copy.values, *parameter, value);
  }
  for (auto& [name, buffer] : copy.buffers) {
    buffer = buffer.clone();
    if (const at::Tensor value = given(name, buffer.numel()); value.defined()) buffer.copy_(value.view(buffer.sizes()));
  }
  return copy;
}

void ParameterStore::exchange(Snapshot& weights) {
  swap_contents(flat_values_, weights.values);
  if (flat_rounded_.defined()) flat_rounded_.copy_(flat_values_);
  for (const auto& [name, buffer] : buffers()) swap_contents(buffer, weights.buffers.at(name));
  for (Module* module : model_.modules()) module->forget_derived();
}

}  // namespace diptych
