#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <torch/library.h>

#include <atomic>

// Each operator is registered as `diptych::<name>`. Its plain ATen form serves every device and is the oracle for the
// others; a device overrides it under its own dispatch key (see cpu/, cuda/ and npu/).
namespace diptych::ops {

template <auto& kPlain>
void define(torch::Library& library, const char* schema) {
  library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(kPlain)));
}

// Set for an operator whose fused form has failed its check: see self_check.h.
template <auto& kPlain>
inline std::atomic<bool> is_replaced = false;

// Why its plain form has failed too, if it has. Only a model that uses the operator is stopped by that.
template <auto& kPlain>
inline std::atomic<const char*> fault_of = nullptr;

// Throws that fault, unless the call is on the CPU.
void refuse_faulty(const char* fault, const at::Tensor& argument);

// Calls the operator whose plain form is `kPlain`, on whichever device holds the arguments. Autograd sees nothing of
// it: the layers in nn/ join each operator to its backward pass.
template <auto& kPlain, class... Arguments>
auto dispatch(const char* name, const Arguments&... arguments) {
  const at::NoGradGuard unseen;
  if (is_replaced<kPlain>) {
    if (const char* fault = fault_of<kPlain>) refuse_faulty(fault, std::get<0>(std::tie(arguments...)));
    return kPlain(arguments...);
  }
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<std::remove_reference_t<decltype(kPlain)>>();
  return handle.call(arguments...);
}

inline std::optional<at::Tensor> if_defined(const at::Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

// Plain forms compute in fp32 whatever they are given, and in fp64 when given that.
inline at::Tensor widened(const at::Tensor& x) { return x.to(c10::promoteTypes(x.scalar_type(), at::kFloat)); }

}  // namespace diptych::ops
