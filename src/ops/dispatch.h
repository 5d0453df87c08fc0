#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <torch/library.h>

#include <atomic>

// Each operator is registered as `diptych::<name>`. Its plain ATen form serves every device and is the oracle for the
// others; a device overrides it under its own dispatch key (see cpu/, cuda/ and npu/).
namespace diptych::ops {

// Set for an operator whose fused form has failed its check: see self_check.h.
template <auto& kPlain>
inline std::atomic<bool> is_replaced = false;

// Why its plain form has failed too, if it has. Only a model that uses the operator is stopped by that.
template <auto& kPlain>
inline std::atomic<const char*> fault_of = nullptr;

// While the ONNX export traces one sample on this thread. Every operator then takes its plain form.
inline thread_local bool is_tracing = false;

// Throws that fault, unless the call is on the CPU.
void refuse_faulty(const char* fault, const at::Tensor& argument);

// Registers the operator whose plain form is `kPlain`. LibTorch infers its schema from that function, and then assumes
// that it may write to any argument.
template <auto& kPlain>
class Operator {
 public:
  explicit Operator(const char* name) : handle_(define(name).template typed<Signature>()) {}

  // Runs it on whichever device holds the arguments. Autograd sees nothing of it: the layers in nn/ join each operator
  // to its backward pass.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    const at::NoGradGuard unseen;
    if (!is_replaced<kPlain> && !is_tracing) return handle_.call(arguments...);
    if (const char* fault = fault_of<kPlain>) refuse_faulty(fault, std::get<0>(std::tie(arguments...)));
    return kPlain(arguments...);
  }

 private:
  using Signature = std::remove_reference_t<decltype(kPlain)>;

  c10::OperatorHandle define(const char* name) {
    library_.def(name, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(kPlain)));
    return c10::Dispatcher::singleton().findSchemaOrThrow((std::string("diptych::") + name).c_str(), "");
  }

  torch::Library library_{torch::Library::FRAGMENT, "diptych", std::nullopt, __FILE__, __LINE__};
  c10::TypedOperatorHandle<Signature> handle_;
};

inline std::optional<at::Tensor> if_defined(const at::Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}

// Plain forms compute in fp32 whatever they are given, and in fp64 when given that.
inline at::Tensor widened(const at::Tensor& x) { return x.to(c10::promoteTypes(x.scalar_type(), at::kFloat)); }

// The optimizers' operators walk through all their tensors in step. Those that are undefined are let through.
inline void check_laid_out_alike(const char* name, std::initializer_list<at::Tensor> tensors) {
  const at::IntArrayRef shape = tensors.begin()->sizes();
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(!tensor.defined() || (tensor.is_contiguous() && tensor.sizes() == shape), name,
                " expects contiguous tensors of ", shape, ", and got ", tensor.sizes());
  }
}

}  // namespace diptych::ops
