#include "onnx/values.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <numeric>

#include "device/transfer.h"

namespace diptych::onnx {
namespace {

// A tensor's dimensions that are longer than 1.
struct Layout {
  explicit Layout(const at::Tensor& tensor) {
    for (int64_t i = 0; i < tensor.dim(); ++i) {
      if (tensor.size(i) == 1) continue;
      by_stride.push_back(std::ssize(sizes));
      sizes.push_back(tensor.size(i));
      strides.push_back(tensor.stride(i));
    }
    std::ranges::stable_sort(by_stride, std::greater(), [&](int64_t i) { return strides[i]; });
  }

  Shape sizes, strides;
  Shape by_stride;  // Their numbers, from the widest stride down.
};

Shape permuted(const Shape& values, const Shape& order) {
  Shape result;
  for (const int64_t i : order) result.push_back(values[i]);
  return result;
}

Shape inverse(const Shape& order) {
  Shape result(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Shape after(int64_t first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

}  // namespace

void Values::bind_input(const at::Tensor& tensor, const std::string& name, const Shape& shape) {
  input_ = graph_.input(name, to_host(tensor).dtype, shape);
  bind(tensor, {input_, shape});
}

void Values::bind(const at::Tensor& tensor, Batched value) {
  TORCH_CHECK(tensor.nbytes() == tensor.storage().nbytes(), "an ONNX graph cannot write to a part of a tensor");
  const Layout layout(tensor);
  stored_[key_of(tensor)] = value.name.empty() ? std::move(value) : transposed(value, layout.sizes, layout.by_stride);
}

Batched Values::of(const at::Tensor& traced) {
  const Batched& memory = stored_.at(key_of(traced));
  TORCH_CHECK(!memory.name.empty(), "an ONNX graph has only the first result of each operator");
  const int64_t count = c10::multiply_integers(memory.shape);
  if (traced.is_contiguous() && traced.numel() == count) return memory;
  if (std::optional<Batched> value = sliced(memory, traced)) return *value;
  const at::Tensor places = at::arange(count).as_strided(traced.sizes(), traced.strides(), traced.storage_offset());
  return {graph_.node("Gather", {reshaped(memory, {count}), constant(places)}, {{"axis", 1}}), traced.sizes().vec()};
}

// Empty unless the strides divide the memory into an array of which the view is a box.
std::optional<Batched> Values::sliced(const Batched& memory, const at::Tensor& view) {
  const Layout layout(view);
  Shape strides = permuted(layout.strides, layout.by_stride), box = permuted(layout.sizes, layout.by_stride);
  const Shape result = box;
  if (strides.empty() || strides.back() != 1) {
    strides.push_back(1);
    box.push_back(1);
  }
  Shape array, starts, ends, axes;
  int64_t span = c10::multiply_integers(memory.shape);
  for (size_t i = 0; i < strides.size(); span = strides[i++]) {
    if (strides[i] == 0 || span % strides[i] != 0) return std::nullopt;
    array.push_back(span / strides[i]);
    starts.push_back(view.storage_offset() % span / strides[i]);
    ends.push_back(starts[i] + box[i]);
    axes.push_back(std::ssize(array));
    if (ends[i] > array[i]) return std::nullopt;
  }
  Batched part = memory;
  if (box != array) {
    part = {graph_.node("Slice", {reshaped(memory, array), graph_.integers(starts), graph_.integers(ends),
                                  graph_.integers(axes)}),
            box};
  }
  return transposed(part, result, inverse(layout.by_stride));
}

Batched Values::transposed(const Batched& value, const Shape& shape, const Shape& order) {
  if (std::ranges::is_sorted(order)) return value;
  Shape with_batch{0};
  for (const int64_t i : order) with_batch.push_back(i + 1);
  return {graph_.node("Transpose", {reshaped(value, shape)}, {{"perm", with_batch}}), permuted(shape, order)};
}

// A size of 0 is copied from the input.
std::string Values::reshaped(const Batched& value, const Shape& shape) {
  return value.shape == shape ? value.name : graph_.node("Reshape", {value.name, graph_.integers(after(0, shape))});
}

std::string Values::constant(const at::Tensor& tensor) {
  return graph_.constant({.dtype = to_host(at::empty(0, tensor.scalar_type())).dtype,
                          .shape = tensor.sizes().vec(),
                          .fetch = [tensor] { return to_host(tensor); }});
}

std::string Values::operand(const at::Tensor& tensor, const Shape& shape) {
  return is_traced(tensor) ? reshaped(of(tensor), shape) : constant(tensor.reshape(shape));
}

std::string Values::for_each_sample(const at::Tensor& tensor, const Shape& shape) {
  if (is_traced(tensor)) return operand(tensor, shape);
  const std::string batch = graph_.node("Shape", {input_}, {{"end", 1}});
  const std::string whole = graph_.node("Concat", {batch, graph_.integers(shape)}, {{"axis", 0}});
  return graph_.node("Expand", {operand(tensor, after(1, shape)), whole});
}

}  // namespace diptych::onnx
