#include "onnx/rules.h"

#include <ATen/ops/scalar_tensor.h>

#include <numbers>

#include "base/error.h"
#include "device/transfer.h"

namespace diptych::onnx {
namespace {

using Tensors = std::vector<at::Tensor>;

// Each public function is the rule of some operators. Arguments are taken by their places in the schema.
class Translation {
 public:
  Translation(const Call& call, Values& values)
      : call_(call), values_(values), graph_(values.graph()), result_(call.outputs.at(0).toTensor()) {}

  // The operators that only copy, reshape or convert.
  Batched copy() {
    if (result_.scalar_type() == tensor(0).scalar_type()) return values_.of(tensor(0));
    return unary("Cast", {{"to", type_number(to_host(result_).dtype)}});
  }

  Batched unary(const char* type, const Attributes& attributes = {}) {
    const Batched x = values_.of(tensor(0));
    return {graph_.node(type, {x.name}, attributes), x.shape};
  }

  Batched binary(const char* type) {
    require(call_.inputs.size() == 2 || call_.inputs[2].toScalar().toDouble() == 1);
    const auto [names, shape] = aligned({tensor(0), tensor_or_number(1)});
    return {graph_.node(type, names), shape};
  }

  Batched not_equal() {
    const Batched equal = binary("Equal");
    return {graph_.node("Not", {equal.name}), equal.shape};
  }

  Batched addcmul() {
    require(call_.inputs[3].toScalar().toDouble() == 1);
    const auto [names, shape] = aligned({tensor(0), tensor(1), tensor(2)});
    return {graph_.node("Add", {names[0], graph_.node("Mul", {names[1], names[2]})}), shape};
  }

  Batched masked_fill() {
    const auto [names, shape] = aligned({tensor(1), tensor_or_number(2), tensor(0)});
    return {graph_.node("Where", names), shape};
  }

  // Written as runtimes recognise it.
  Batched gelu() {
    const auto [x, shape] = values_.of(tensor(0));
    const auto with = [&](const char* type, const std::string& value, double number) {
      return graph_.node(type, {value, values_.constant(at::scalar_tensor(number, at::kFloat))});
    };
    std::string gate;
    if (call_.inputs[1].toStringRef() == "tanh") {
      const std::string inner = graph_.node("Add", {x, with("Mul", with("Pow", x, 3), 0.044715)});
      gate = graph_.node("Tanh", {with("Mul", inner, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
    } else {
      gate = graph_.node("Erf", {with("Div", x, std::numbers::sqrt2)});
    }
    return {with("Mul", graph_.node("Mul", {x, with("Add", gate, 1)}), 0.5), shape};
  }

  Batched product(size_t first = 0) {
    const at::Tensor &a = tensor(first), &b = tensor(first + 1);
    if (values_.is_traced(b) || b.dim() > 2) return exactly("MatMul", {values_.operand(a), values_.operand(b)});
    auto [rows, shape] = as_rows(a);
    shape.back() = b.size(1);
    return {graph_.node("MatMul", {rows, values_.constant(b)}), shape};
  }

  Batched addmm() {
    require(!values_.is_traced(tensor(0)) && tensor(0).dim() == 1);
    const auto [y, shape] = product(1);
    return {graph_.node("Add", {y, values_.constant(tensor(0))}), shape};
  }

  Batched layer_norm() {
    const auto [x, shape] = as_rows(tensor(0));
    return {graph_.node("LayerNormalization", {x, weight(2), weight(3)},
                        {{"epsilon", static_cast<float>(call_.inputs[4].toDouble())}}),
            shape};
  }

  Batched batch_norm() {
    require(tensor(0).dim() == 2 && !call_.inputs[5].toBool());
    const at::Tensor scale = tensor(1).div(tensor(4).add(call_.inputs[7].toDouble()).sqrt());
    const auto [x, shape] = as_rows(tensor(0));
    const std::string scaled = graph_.node("Mul", {x, values_.constant(scale)});
    return {graph_.node("Add", {scaled, values_.constant(tensor(2).sub(tensor(3).mul(scale)))}), shape};
  }

  Batched softmax() { return exactly("Softmax", {values_.operand(tensor(0))}, {{"axis", axis(1)}}); }

  Batched cumsum() {
    return exactly("CumSum", {values_.operand(tensor(0)), values_.constant(at::scalar_tensor(axis(1), at::kLong))});
  }

  Batched argmax() { return reduced("ArgMax", {axis(1)}, {}, {{"axis", axis(1)}}); }
  Batched sum() { return reduced("ReduceSum", axes(1), {graph_.integers(axes(1))}, {}); }
  Batched reduce(const char* type, size_t place = 1) { return reduced(type, axes(place), {}, {{"axes", axes(place)}}); }

  Batched norm() {
    require(call_.inputs[1].toScalar().toDouble() == 2);
    return reduce("ReduceL2", 2);
  }

  // A stack is a concatenation of parts that are 1 long.
  Batched join(bool is_stack) {
    const int64_t along = at::maybe_wrap_dim(call_.inputs[1].toInt(), result_.dim());
    std::vector<std::string> parts;
    for (const at::Tensor& part : call_.inputs[0].toTensorVector())
      parts.push_back(values_.for_each_sample(part, (is_stack ? part.unsqueeze(along) : part).sizes().vec()));
    return exactly("Concat", parts, {{"axis", along + 1}});
  }

  Batched index_select() {
    const at::Tensor &x = tensor(0), &index = tensor(2);
    require(axis(1) == 1);
    if (values_.is_traced(x) && values_.is_traced(index))
      return exactly("GatherND", {values_.operand(x), values_.operand(index, {index.numel(), 1})}, {{"batch_dims", 1}});
    return exactly("Gather", {values_.operand(x), values_.operand(index)}, {{"axis", values_.is_traced(x) ? 1 : 0}});
  }

  Batched convolution() {
    require(!call_.inputs[6].toBool());
    std::vector weights{weight(1)};
    if (call_.inputs[2].isTensor() && tensor(2).defined()) weights.push_back(weight(2));
    return on_image("Conv", weights,
                    {{"kernel_shape", tensor(1).sizes().slice(2).vec()},
                     {"strides", list(3)},
                     {"pads", pads(4)},
                     {"dilations", list(5)},
                     {"group", call_.inputs[8].toInt()}});
  }

  Batched pool(const char* type) {
    return on_image(type, {}, {{"kernel_shape", list(1)}, {"strides", list(2)}, {"pads", pads(3)}});
  }

 private:
  void require(bool holds) const {
    if (!holds) fail("the ONNX export has no rule for these arguments of aten::", call_.name);
  }

  const at::Tensor& tensor(size_t place) const { return call_.inputs.at(place).toTensor(); }
  Shape list(size_t place) const { return call_.inputs.at(place).toIntVector(); }
  Shape pads(size_t place) const {
    return {list(place).front(), list(place).back(), list(place).front(), list(place).back()};
  }

  at::Tensor tensor_or_number(size_t place) const {
    const c10::IValue& given = call_.inputs.at(place);
    return given.isTensor() ? given.toTensor() : at::scalar_tensor(given.toScalar(), tensor(0).scalar_type());
  }

  std::string weight(size_t place) {
    require(!values_.is_traced(tensor(place)));
    return values_.constant(tensor(place));
  }

  // Of the first argument, counting the batch.
  int64_t axis(size_t place) const { return at::maybe_wrap_dim(call_.inputs.at(place).toInt(), tensor(0).dim()) + 1; }

  Shape axes(size_t place) const {
    Shape numbers = list(place);
    require(!numbers.empty());
    for (int64_t& number : numbers) number = at::maybe_wrap_dim(number, tensor(0).dim()) + 1;
    return numbers;
  }

  Batched exactly(const char* type, const std::vector<std::string>& inputs, const Attributes& attributes = {}) {
    return {graph_.node(type, inputs, attributes), result_.sizes().vec()};
  }

  // In any shape that ends as the tensor's does.
  Batched as_rows(const at::Tensor& x) {
    Batched value = values_.of(x);
    if (!value.shape.empty() && value.shape.back() == x.size(-1)) return value;
    return {values_.reshaped(value, x.sizes().vec()), x.sizes().vec()};
  }

  Batched reduced(const char* type, const Shape& over, std::vector<std::string> inputs, const Attributes& attributes) {
    Shape shape = tensor(0).sizes().vec();
    inputs.insert(inputs.begin(), values_.operand(tensor(0)));
    for (const int64_t number : over) shape[number - 1] = 1;
    return {graph_.node(type, inputs, attributes), shape};
  }

  // The batch takes the place of the trace's one image.
  Batched on_image(const char* type, std::vector<std::string> inputs, const Attributes& attributes) {
    require(tensor(0).dim() == 4 && tensor(0).size(0) == 1);
    inputs.insert(inputs.begin(), values_.operand(tensor(0), tensor(0).sizes().slice(1).vec()));
    return {graph_.node(type, inputs, attributes), result_.sizes().slice(1).vec()};
  }

  // The operands of an elementwise operator, and its shape. Where each is whole or one row, none is reshaped.
  std::pair<std::vector<std::string>, Shape> aligned(const Tensors& operands) {
    const auto is_whole = [&](const at::Tensor& x) { return x.numel() == result_.numel(); };
    const auto is_row = [&](const at::Tensor& x) { return x.dim() < 2 && !values_.is_traced(x); };
    const auto lead = std::ranges::find_if(operands, [&](const at::Tensor& x) { return values_.is_traced(x); });
    const bool is_simple =
        is_whole(*lead) && std::ranges::all_of(operands, [&](const at::Tensor& x) { return is_whole(x) || is_row(x); });
    const Batched first = is_simple ? as_rows(*lead) : Batched{.shape = result_.sizes().vec()};
    std::vector<std::string> names;
    for (const at::Tensor& x : operands) {
      Shape shape = x.sizes().vec();
      if (is_whole(x)) {
        shape = first.shape;
      } else if (values_.is_traced(x)) {
        shape.insert(shape.begin(), first.shape.size() - shape.size(), 1);
      }
      names.push_back(is_simple && &x == &*lead ? first.name : values_.operand(x, shape));
    }
    return {names, first.shape};
  }

  const Call& call_;
  Values& values_;
  Graph& graph_;
  at::Tensor result_;
};

const std::map<std::string, Batched (*)(Translation&)> kRules{
    {"add", [](Translation& t) { return t.binary("Add"); }},
    {"addcmul", [](Translation& t) { return t.addcmul(); }},
    {"addmm", [](Translation& t) { return t.addmm(); }},
    {"amax", [](Translation& t) { return t.reduce("ReduceMax"); }},
    {"argmax", [](Translation& t) { return t.argmax(); }},
    {"avg_pool2d", [](Translation& t) { return t.pool("AveragePool"); }},
    {"bmm", [](Translation& t) { return t.product(); }},
    {"cat", [](Translation& t) { return t.join(/*is_stack=*/false); }},
    {"clamp_min", [](Translation& t) { return t.binary("Max"); }},
    {"contiguous", [](Translation& t) { return t.copy(); }},
    {"convolution", [](Translation& t) { return t.convolution(); }},
    {"cumsum", [](Translation& t) { return t.cumsum(); }},
    {"div", [](Translation& t) { return t.binary("Div"); }},
    {"eq", [](Translation& t) { return t.binary("Equal"); }},
    {"flatten", [](Translation& t) { return t.copy(); }},
    {"gelu", [](Translation& t) { return t.gelu(); }},
    {"index_select", [](Translation& t) { return t.index_select(); }},
    {"masked_fill", [](Translation& t) { return t.masked_fill(); }},
    {"max_pool2d_with_indices", [](Translation& t) { return t.pool("MaxPool"); }},
    {"mean", [](Translation& t) { return t.reduce("ReduceMean"); }},
    {"mm", [](Translation& t) { return t.product(); }},
    {"mul", [](Translation& t) { return t.binary("Mul"); }},
    {"native_batch_norm", [](Translation& t) { return t.batch_norm(); }},
    {"native_layer_norm", [](Translation& t) { return t.layer_norm(); }},
    {"ne", [](Translation& t) { return t.not_equal(); }},
    {"norm", [](Translation& t) { return t.norm(); }},
    {"relu", [](Translation& t) { return t.unary("Relu"); }},
    {"reshape", [](Translation& t) { return t.copy(); }},
    {"sigmoid", [](Translation& t) { return t.unary("Sigmoid"); }},
    {"softmax", [](Translation& t) { return t.softmax(); }},
    {"stack", [](Translation& t) { return t.join(/*is_stack=*/true); }},
    {"sub", [](Translation& t) { return t.binary("Sub"); }},
    {"sum", [](Translation& t) { return t.sum(); }},
    {"tanh", [](Translation& t) { return t.unary("Tanh"); }},
    {"to", [](Translation& t) { return t.copy(); }},
};

}  // namespace

Batched translate(const Call& call, Values& values) {
  const auto rule = kRules.find(call.name.substr(0, call.name.find_last_not_of('_') + 1));
  if (rule == kRules.end()) fail("the ONNX export has no rule for aten::", call.name);
  Translation translation(call, values);
  return rule->second(translation);
}

}  // namespace diptych::onnx
