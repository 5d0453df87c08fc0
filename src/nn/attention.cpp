#include "nn/attention.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "nn/embedding.h"
#include "ops/attention.h"
#include "ops/autograd.h"

namespace diptych {
namespace {

ops::Qkv split(ops::Tensors parts) {
  const ops::Tensors last = parts.back().chunk(4 - std::ssize(parts), 1);
  parts.pop_back();
  parts.insert(parts.end(), last.begin(), last.end());
  return {parts[0], parts[1], parts[2]};
}

}  // namespace

at::Tensor attend(const ops::Tensors& parts, const BlockPass& pass) {
  ops::Tensors inputs;
  for (const at::Tensor& part : parts) inputs.push_back(part.requires_grad() ? part.detach() : part);
  const ops::Mask mask = pass.mask(Dropout::Site::kAttention);
  const ops::Attended attended = ops::dropped_attention(split(inputs), *pass.layout, mask);
  return ops::with_backward(
      attended.out, parts, [inputs, attended, mask, layout = pass.layout](const at::Tensor& dout) {
        ops::Tensors grads;
        for (const at::Tensor& input : inputs) grads.push_back(input.new_empty(input.sizes()));
        ops::dropped_attention_backward(dout.contiguous(), split(inputs), attended, *layout, mask, split(grads));
        return grads;
      });
}

Attention::Attention(const Scope& scope, const Options& options)
    : Layer(scope),
      width_(options.width),
      in_(child(options.names[0]), {3 * width_, width_}, options.in, options.in_bias),
      out_(child(options.names[1]), {width_, width_}, options.out) {
  in_.set_roles({LoraTarget::kQuery, LoraTarget::kKey, LoraTarget::kValue});
  out_.set_roles({LoraTarget::kOutput});
}

at::Tensor Attention::forward(const Activation& x, const BlockPass& pass) const {
  if (!pass.query_rows.defined() && !pass.key_rows.defined() && !pass.context.value.defined() && pass.past == nullptr)
    return out_(attend({in_(x)}, pass));
  const at::Tensor q = in_.slice(pass.query_rows.defined() ? pick_rows(x.value, pass.query_rows) : x, {0, width_});
  return out_(attend({q, pick_rows(keys_and_values(x, pass), pass.key_rows)}, pass));
}

at::Tensor Attention::keys_and_values(const Activation& x, const BlockPass& pass) const {
  const bool has_past = pass.past != nullptr && pass.past->defined(), has_context = pass.context.value.defined();
  if (has_past && has_context) return *pass.past;
  at::Tensor kv = in_.slice(has_context ? pass.context : x, {width_, 2 * width_});
  if (has_past) kv = at::cat({*pass.past, kv});
  if (pass.past != nullptr) *pass.past = kv;
  return kv;
}

at::Tensor attend_with_one_query(const at::Tensor& queries, const at::Tensor& tokens, const at::Tensor& key_weight,
                                 const at::Tensor& value_weight, const at::Tensor& value_bias, int64_t heads,
                                 const at::Tensor& mask) {
  const int64_t images = tokens.size(0), width = tokens.size(2), head_width = width / heads;
  const at::Tensor by_head = queries.div(std::sqrt(head_width)).view({-1, heads, head_width}).transpose(0, 1);
  const at::Tensor probes = by_head.bmm(key_weight.view({heads, head_width, width})).transpose(0, 1);
  const at::Tensor scores = probes.expand({images, heads, width}).bmm(tokens.transpose(1, 2));
  const at::Tensor weights = (mask.defined() ? scores.add(mask) : scores).softmax(2);
  const at::Tensor sums = weights.bmm(tokens).transpose(0, 1);  // [heads, images, width]
  const at::Tensor values = sums.bmm(value_weight.view({heads, head_width, width}).transpose(1, 2));
  return values.transpose(0, 1).reshape({images, width}).add(value_bias);
}

}  // namespace diptych
