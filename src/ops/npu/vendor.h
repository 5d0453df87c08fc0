#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <map>

// The Ascend operators are torch_npu's, found by name in the dispatcher. No header of the vendor's is needed.
namespace diptych::ops::npu {

// Has each of our operators use the vendor's, if torch_npu is loaded and has both its forward and its backward form.
void use_vendor_operators();

// Each registers one pair for that.
void register_add_layer_norm(torch::Library& library);
void register_attention(torch::Library& library);
void register_bias_gelu(torch::Library& library);

class VendorOperator {
 public:
  using Arguments = std::map<std::string, c10::IValue>;

  explicit VendorOperator(const char* name) : name_(name) {}

  bool is_present() const { return c10::Dispatcher::singleton().findSchema({name_, ""}).has_value(); }

  // Releases add arguments, so these go by name, and the rest take the defaults of the schema that is loaded.
  std::vector<c10::IValue> operator()(Arguments arguments) const;

 private:
  const char* name_;
};

}  // namespace diptych::ops::npu
