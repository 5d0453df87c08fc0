// The half of ParameterStore that training uses.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/multiples.h"
#include "device/devices.h"
#include "device/transfer.h"
#include "nn/store.h"
#include "ops/autograd.h"
#include "ops/reductions.h"

namespace diptych {

void ParameterStore::make_trainable(Partition partition) {
  TORCH_CHECK(runtime().precision != Precision::kInt8, "a model in int8 cannot be trained");
  partition_ = std::move(partition);
  std::ranges::copy_if(all(), std::back_inserter(trained_), &Parameter::requires_grad);
  divide();
  const auto [size, frozen_size] = lay_out();
  flat_values_ = at::zeros(size, at::TensorOptions(runtime().device).dtype(at::kFloat));
  flat_frozen_ = flat_values_.new_zeros(frozen_size);
  for (const ValueOf deferred = std::exchange(deferred_, nullptr); Parameter* parameter : all())
    take_value(*parameter,
               deferred ? deferred(*parameter).view(parameter->shape()) : std::exchange(parameter->value_, {}));
  broadcast_values();
  const at::ScalarType type = runtime().compute_type();
  const bool products_round = runtime().device.is_cpu() && type == at::kBFloat16 && !is_divided();
  if (type != at::kFloat && !products_round) flat_rounded_ = flat_values_.to(type);
  for (Parameter* parameter : all()) {  // This frees the old values before the gradients come.
    if (parameter->divided_in_ == nullptr) refresh(*parameter);
  }
  return_freed_memory();
  flat_grads_ = flat_values_.new_zeros(size);
  for (Parameter* parameter : trained_) {
    parameter->grad_ =
        std::make_unique<Gradient>(parameter->divided_in_ == nullptr ? view(flat_grads_, *parameter) : at::Tensor());
  }
  attach_divided();
}

void ParameterStore::divide() {
  for (Module* block : model_.modules()) {
    if (!block->is_block()) continue;
    std::map<std::pair<bool, at::ScalarType>, std::vector<Parameter*>> kinds;
    for (Parameter* parameter : block->parameters()) {
      if (parameter->shape().size() > 1 && !parameter->stays_whole)
        kinds[{parameter->requires_grad, FlatParameter::type_of(*parameter)}].push_back(parameter);
    }
    for (const auto& [kind, parameters] : kinds) {
      const bool is_sliced = kind.first ? partition_.slices_trained : partition_.slices_frozen;
      const int64_t slices = is_sliced ? mesh().replicas.size() : 1;
      if (slices > 1 || mesh().stages.size() > 1)
        divided_.emplace_back(*block, parameters, partition_.stages[block], slices);
    }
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
  std::erase_if(order, [](const Parameter* one) { return one->divided_in_ != nullptr; });
  std::ranges::stable_partition(order, [&](const Parameter* one) { return is_vector(one) && !block_of.contains(one); });
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first, order.end(), [&](const Parameter* one) { return block_of[one] != block_of[*first]; });
    std::stable_partition(first, end, is_vector);
    first = end;
  }
  return order;
}

// Returns the sizes of the flat values and of the frozen ones.
std::pair<int64_t, int64_t> ParameterStore::lay_out() {
  int64_t size = 0, frozen_size = 0;
  for (Parameter* parameter : in_flat_order()) {
    parameter->extent_ = {size, size + round_up(parameter->size(), kParameterAlignment)};
    size = parameter->extent_.end;
  }
  undivided_ = {0, size};
  for (FlatParameter& flat : divided_) {
    int64_t& end = flat.is_trained() ? size : frozen_size;
    if (keeps(flat)) end = flat.place(own_slice(flat), end).end;
  }
  return {size, frozen_size};
}

// Always a copy, since `value` may view a checkpoint that the run will replace.
void ParameterStore::take_value(Parameter& parameter, const at::Tensor& value) {
  const bool is_divided = parameter.divided_in_ != nullptr;
  if (is_divided || parameter.requires_grad) {
    copy_own_part(parameter.requires_grad ? flat_values_ : flat_frozen_, parameter, value);
  }
  if (!parameter.requires_grad) {
    if (!is_divided) parameter.value_ = value.to(runtime().device, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    return;
  }
  if (!is_divided) parameter.value_ = view(flat_values_, parameter);
  const at::Tensor shaped = is_divided ? flat_values_.new_zeros({}).expand(parameter.shape()) : parameter.value_;
  parameter.leaf_ = ops::leaf(shaped, [&parameter](const at::Tensor& grad) {
    if (grad.defined()) parameter.grad().add(grad);
    parameter.grad().finish();
  });
}

// A seed gives other last bits on another kind of processor.
void ParameterStore::broadcast_values() {
  mesh().world.broadcast(undivided_.of(flat_values_));
  for (const Parameter* parameter : all()) {
    if (parameter->divided_in_ == nullptr && !parameter->is_trained()) mesh().world.broadcast(parameter->value());
  }
  for (const FlatParameter& flat : divided_) {
    if (keeps(flat) && flat.slices() == 1)
      mesh().replicas.broadcast(flat.extent().of(flat.is_trained() ? flat_values_ : flat_frozen_));
  }
}

// One that this rank keeps whole stays attached.
void ParameterStore::attach_divided() {
  for (FlatParameter& flat : divided_) {
    flat.attach_values({});
    if (!keeps(flat)) continue;
    const at::Tensor& trained = flat.type() == at::kFloat ? flat_values_ : flat_rounded_;
    flat.own_values = flat.extent().of(flat.is_trained() ? trained : flat_frozen_);
    if (flat.is_trained()) flat.own_grad.move_to(flat.extent().of(flat_grads_));
    if (flat.slices() > 1) continue;
    flat.own_values = flat.own_values.to(flat.type());
    flat.attach_values(flat.own_values);
    if (flat.is_trained()) flat.attach_grads(flat.extent().of(flat_grads_));
  }
}

// Zeroes those that nothing was added to.
const at::Tensor& ParameterStore::flat_grads() {
  for (const Parameter* parameter : trained_) {
    const FlatParameter* flat = parameter->divided_in_;
    if (flat == nullptr || (keeps(*flat) && flat->slices() == 1)) parameter->grad().sum();
  }
  for (FlatParameter& flat : divided_) {
    if (flat.is_trained() && keeps(flat) && flat.slices() > 1) flat.own_grad.sum();
  }
  return flat_grads_;
}

Extent ParameterStore::counted() const {
  const bool has_own_values = partition_.slices_trained || mesh().replicas.is_rank0();
  return {is_divided() && !mesh().world.is_rank0() ? undivided_.end : 0,
          has_own_values ? flat_values_.size(0) : undivided_.end};
}

void ParameterStore::add_up(const at::Tensor& sums) const {
  if (is_divided()) mesh().world.all_reduce(sums);
}

at::Tensor ParameterStore::view(const at::Tensor& flat, const Parameter& parameter) {
  return flat.narrow(0, parameter.extent().begin, parameter.size()).view(parameter.shape());
}

void ParameterStore::copy_own_part(const at::Tensor& flat, const Parameter& parameter, const at::Tensor& whole) const {
  const FlatParameter* divided = parameter.divided_in_;
  if (divided != nullptr && !keeps(*divided)) return;
  const Extent part =
      divided != nullptr ? divided->part_in(own_slice(*divided), parameter) : Extent{0, parameter.size()};
  flat.narrow(0, parameter.extent().begin, part.size()).copy_(part.of(whole.flatten()).to(at::kFloat));
}

HostTensor ParameterStore::to_save(const at::Tensor& flat, const Parameter& parameter) const {
  if (parameter.divided_in_ == nullptr)
    return to_host(parameter.is_trained() ? view(flat, parameter) : parameter.value());
  return {.shape = parameter.shape(),
          .strides = contiguous_strides(parameter.shape()),
          .fetch = [this, &parameter, from = parameter.is_trained() ? flat : flat_frozen_] {
            return to_host(gather(from, parameter));
          }};
}

// On rank 0's CPU, and empty elsewhere.
at::Tensor ParameterStore::gather(const at::Tensor& flat, const Parameter& parameter) const {
  const Group& world = mesh().world;
  const FlatParameter& divided = *parameter.divided_in_;
  world.broadcast(at::zeros(1));  // So that no rank waits for longer than rank 0 takes over one tensor.
  at::Tensor whole = at::empty(world.is_rank0() ? parameter.size() : 0);
  for (int64_t slice = 0; slice < divided.slices(); ++slice) {
    const Extent part = divided.part_in(slice, parameter);
    const int64_t keeper = mesh().rank_of(slice, divided.stage());
    if (part.size() == 0) continue;
    if (keeper == world.rank()) {
      const at::Tensor own = flat.narrow(0, parameter.extent().begin, part.size());
      world.is_rank0() ? void(part.of(whole).copy_(own)) : world.start_send(own.cpu(), 0)();
    } else if (world.is_rank0()) {
      world.receive(part.of(whole), keeper);
    }
  }
  return whole;
}

void ParameterStore::clear_grads() {
  for (const Parameter* parameter : trained_) parameter->grad().clear();
  for (FlatParameter& flat : divided_) flat.own_grad.clear();
}

at::Tensor ParameterStore::grad_norm() {
  static_assert(kParameterAlignment % ops::kNormStep == 0);
  const at::Tensor own = counted().of(flat_grads());
  if (!is_divided()) return ops::norm(own);
  const at::Tensor squares = own.numel() > 0 ? ops::norm(own).square() : own.new_zeros({});
  add_up(squares);
  return squares.sqrt();
}

// A sum, since not every backend's maximum keeps a NaN.
at::Tensor ParameterStore::largest(const at::Tensor& flat) const {
  at::Tensor size = ops::largest_magnitude(flat);
  add_up(size);
  return size;
}

}  // namespace diptych
