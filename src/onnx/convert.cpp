#include "onnx/convert.h"

#include <span>

#include "onnx/rules.h"

namespace diptych::onnx {
namespace {

std::vector<at::Tensor> tensors_among(const std::vector<c10::IValue>& arguments) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensorList()) std::ranges::copy(argument.toTensorVector(), std::back_inserter(tensors));
    if (argument.isTensor() && argument.toTensor().defined()) tensors.push_back(argument.toTensor());
  }
  return tensors;
}

void add_call(const Call& call, Values& values) {
  const std::vector<at::Tensor> inputs = tensors_among(call.inputs), outputs = tensors_among(call.outputs);
  const auto is_traced = [&](const at::Tensor& tensor) { return values.is_traced(tensor); };
  if (std::ranges::none_of(inputs, is_traced) || call.name.starts_with("new_")) return;
  TORCH_CHECK(!outputs.empty(), "an ONNX graph cannot give a value to the program, as aten::", call.name, " does");
  const bool is_in_place = call.name.ends_with('_');
  TORCH_CHECK(!is_in_place || is_traced(inputs[0]), "aten::", call.name, " overwrites a constant of the ONNX graph");
  if (!is_in_place && outputs[0].is_alias_of(inputs[0])) return;
  values.bind(outputs[0], translate(call, values));
  for (const at::Tensor& other : std::span(outputs).subspan(1)) values.bind(other, {});
}

}  // namespace

// The calls keep every tensor alive, so no two have had the same memory.
Graph convert(const std::function<at::Tensor(const at::Tensor&)>& forward, const at::Tensor& example,
              const std::string& input_name, const std::string& output_name) {
  at::Tensor result;
  const std::vector<Call> calls = trace([&] { result = forward(example); });
  Graph graph;
  Values values(graph);
  values.bind_input(example, input_name, example.sizes().slice(1).vec());
  for (const Call& call : calls) add_call(call, values);
  const Shape shape = result.sizes().slice(1).vec();
  graph.output(output_name, values.reshaped(values.of(result), shape), shape);
  return graph;
}

}  // namespace diptych::onnx
