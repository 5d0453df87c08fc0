#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include "npu/runtime.h"

namespace pretend_npu {
namespace {

at::Tensor empty_strided(at::IntArrayRef shape, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                         std::optional<bool> /*pinned*/) {
  TORCH_CHECK(type != at::kDouble, "the npu has no fp64");
  const c10::OptionalDeviceGuard current(device);
  return at::detail::empty_strided_generic(
      shape, strides, allocator(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type.value_or(at::kFloat));
}

at::Tensor empty(at::IntArrayRef shape, std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                 std::optional<at::Device> device, std::optional<bool> pinned,
                 std::optional<at::MemoryFormat> /*format*/) {
  return empty_strided(shape, c10::contiguous_strides(shape), type, layout, device, pinned);
}

// As on a GPU, only a copy from pinned memory leaves the host free.
at::Tensor copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (to.is_cpu()) count("wait: copy to the host");
  if (from.is_cpu() && !(non_blocking && is_pinned(from.const_data_ptr()))) count("wait: copy from the host");
  TORCH_CHECK(from.is_cpu() || to.is_cpu() || from.device() == to.device(), "a copy from ", from.device(), " to ",
              to.device());
  queue(to.is_cpu() ? from.device() : to.device(), [=] { on_host(to).copy_(on_host(from)); });
  return to;
}

// One call of an operator that the CPU then computes in the device's own memory.
class Relay {
 public:
  explicit Relay(const c10::FunctionSchema& schema) : schema_(schema) {}

  c10::IValue to_host(const c10::IValue& value, bool is_written) {
    if (value.isDevice()) return (note(value.toDevice()), c10::Device(c10::kCPU));
    if (value.isTensorList()) {
      c10::List<at::Tensor> tensors;
      for (const at::Tensor& tensor : value.toTensorVector()) tensors.push_back(to_host(tensor, is_written).toTensor());
      return tensors;
    }
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const at::Tensor& tensor = value.toTensor();
    if (tensor.is_cpu()) {
      TORCH_CHECK(tensor.dim() == 0 && !is_written, schema_.name(), " was given a tensor that was left on the CPU");
      return tensor;
    }
    note(tensor.device());
    // An empty result is one that the operator is to resize.
    const at::Tensor host = is_written && tensor.numel() == 0 ? on_host(tensor).clone() : on_host(tensor);
    if (is_written) written_.emplace_back(host, tensor);
    return host;
  }

  c10::IValue to_device(const c10::IValue& value) const {
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    for (const auto& [host, tensor] : written_) {
      if (!host.is_same(value.toTensor())) continue;
      if (host.sizes() != tensor.sizes()) {
        tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(on_device(host, tensor.device()).storage());
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), 0);
      }
      return tensor;
    }
    return on_device(value.toTensor(), device_);
  }

 private:
  void note(c10::Device device) {
    if (!device.has_index()) device = c10::impl::getDeviceGuardImpl(device.type())->getDevice();
    TORCH_CHECK(device_.is_cpu() || device_ == device, schema_.name(), " was given ", device_, " and ", device);
    device_ = device;
  }

  const c10::FunctionSchema& schema_;
  c10::Device device_ = c10::kCPU;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const bool waits = op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  count((waits ? "wait: " : "") + schema.name());
  Relay relay(schema);
  auto value = stack->end() - std::ssize(schema.arguments());
  for (const c10::Argument& argument : schema.arguments()) {
    *value = relay.to_host(*value, argument.alias_info() != nullptr && argument.alias_info()->isWrite());
    ++value;
  }
  // The vendor's GELU ignores `approximate`.
  if (const auto index = schema.argumentIndexWithName("approximate");
      index && schema.name().starts_with("aten::gelu")) {
    *(stack->end() - std::ssize(schema.arguments()) + *index) = "tanh";
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (value = stack->end() - std::ssize(schema.returns()); value != stack->end(); ++value)
    *value = relay.to_device(*value);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  // The forms that LibTorch would put together for an unknown device are not what a vendor runs.
  for (const char* name : {"native_layer_norm", "index_select", "convolution", "convolution_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_host>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

}  // namespace pretend_npu
