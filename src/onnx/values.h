#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>

#include "formats/onnx.h"

namespace diptych::onnx {

// The graph's [batch, ...shape], where the trace had one sample. It stands for any tensor with the same elements in
// the same order, so it is reshaped only when a node needs that.
struct Batched {
  std::string name;
  Shape shape;
};

// Finds each tensor of a trace in the graph. A tensor is traced if it depends on the input, and otherwise a constant.
// Tensors are known by their memory, so a view needs no rule: its strides say what it is.
class Values {
 public:
  explicit Values(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  void bind_input(const at::Tensor& tensor, const std::string& name, const Shape& shape);

  // `tensor` must fill its memory. With an empty value, it is traced but may not be used.
  void bind(const at::Tensor& tensor, Batched value);

  bool is_traced(const at::Tensor& tensor) const { return tensor.defined() && stored_.contains(key_of(tensor)); }
  Batched of(const at::Tensor& traced);
  std::string reshaped(const Batched& value, const Shape& shape);
  std::string constant(const at::Tensor& tensor);

  // In that shape, and with a batch only if it is traced.
  std::string operand(const at::Tensor& tensor, const Shape& shape);
  std::string operand(const at::Tensor& tensor) { return operand(tensor, tensor.sizes().vec()); }

  // The same with a batch in any case.
  std::string for_each_sample(const at::Tensor& tensor, const Shape& shape);

 private:
  static const void* key_of(const at::Tensor& tensor) { return tensor.storage().unsafeGetStorageImpl(); }
  Batched transposed(const Batched& value, const Shape& shape, const Shape& order);
  std::optional<Batched> sliced(const Batched& memory, const at::Tensor& view);

  Graph& graph_;
  std::string input_;
  std::unordered_map<const void*, Batched> stored_;  // In the order of the memory.
};

}  // namespace diptych::onnx
