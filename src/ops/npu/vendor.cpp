#include "ops/npu/vendor.h"

#include <mutex>

namespace diptych::ops::npu {

void use_vendor_operators() {
  if (c10::get_privateuse1_backend() != "npu") return;
  static std::once_flag once;
  std::call_once(once, [] {
    static torch::Library library = MAKE_TORCH_LIBRARY_IMPL(diptych, PrivateUse1);
    register_add_layer_norm(library);
    register_attention(library);
    register_bias_gelu(library);
  });
}

std::vector<c10::IValue> VendorOperator::operator()(Arguments arguments) const {
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(name_, "");
  std::vector<c10::IValue> stack;
  for (const c10::Argument& argument : handle.schema().arguments()) {
    const auto given = arguments.extract(argument.name());
    const std::optional<c10::IValue> value = given ? std::optional(given.mapped()) : argument.default_value();
    TORCH_CHECK(value, name_, " needs an argument that diptych does not know: ", argument.name());
    stack.push_back(*value);
  }
  TORCH_CHECK(arguments.empty(), name_, " has no argument ", arguments.begin()->first);
  handle.callBoxed(stack);
  return stack;
}

}  // namespace diptych::ops::npu
