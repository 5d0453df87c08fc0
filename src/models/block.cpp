#include "models/block.h"

#include <ATen/ops/cat.h>

#include <utility>

#include "ops/dropped_attention.h"
#include "ops/reductions.h"

namespace diptych {
namespace {

using Site = Dropout::Site;

Init mlp_bias(const BlockInit& init, int64_t inputs) {
  return init.zero_mlp_biases ? Init::constant(0) : Init::by_fan_in(inputs);
}

at::Tensor picked(const at::Tensor& x, const at::Tensor& rows) { return rows.defined() ? x.index_select(0, rows) : x; }

// q, k and v lie side by side in `joined`, or only k and v do if `q` is given.
ops::Qkv split(const at::Tensor& joined, const at::Tensor& q = {}) {
  const std::vector<at::Tensor> parts = joined.chunk(q.defined() ? 2 : 3, 1);
  return {q.defined() ? q : parts[0], parts[parts.size() - 2], parts.back()};
}

}  // namespace

BlockInit BlockInit::as_pytorch(const TransformerConfig& config) {
  return {.in_proj = Init::uniform(std::sqrt(6.0 / static_cast<double>(4 * config.width))),
          .out_proj = Init::by_fan_in(config.width),
          .fc = Init::by_fan_in(config.width),
          .proj = Init::by_fan_in(config.mlp_width)};
}

Block::Block(const Scope& scope, const TransformerConfig& config, const BlockInit& init, int64_t index, Attends attends)
    : ln_1_(scope / init.names.norm_1, config.width, config.norm_eps),
      in_proj_(
          Linear::declare(scope, init.names.in_proj, config.width, 3 * config.width, init.in_proj, Init::constant(0))),
      out_proj_(
          Linear::declare(scope, init.names.out_proj, config.width, config.width, init.out_proj, Init::constant(0))),
      ls_1_(scope / init.names.scale_1, config.width, config.layer_scale),
      ln_context_(attends == Attends::kContext
                      ? std::optional(LayerNorm(scope / "ln_1_kv", config.width, config.norm_eps))
                      : std::nullopt),
      ln_2_(scope / init.names.norm_2, config.width, config.norm_eps),
      fc_(Linear::declare(scope, init.names.fc, config.width, config.mlp_width, init.fc, mlp_bias(init, config.width))),
      proj_(Linear::declare(scope, init.names.proj, config.mlp_width, config.width, init.proj,
                            mlp_bias(init, config.mlp_width))),
      ls_2_(scope / init.names.scale_2, config.width, config.layer_scale),
      gelu_(config.gelu),
      index_(index) {}

Stream Block::forward(const Stream& in, const BlockLayout& layout, Saved& saved, at::Tensor* past) const {
  const Dropout& dropout = layout.dropout;
  saved.norm_1 = ln_1_.forward(in.residual, in.branch);
  saved.qkv = project(std::exchange(saved.norm_1.y, {}), layout, past);
  saved.attended = ops::dropped_attention(saved.qkv, layout.attention, dropout.mask(Site::kAttention, index_));
  const at::Tensor attention = ls_1_.forward(
      dropout.on_branch(out_proj_.forward(saved.attended.out), Site::kAttentionBranch, index_), saved.attention_branch);

  saved.norm_2 = ln_2_.forward(picked(saved.norm_1.sum, layout.query_rows), attention);
  const auto [hidden, activated] = fc_.forward_gelu(std::exchange(saved.norm_2.y, {}), gelu_);
  saved.hidden = hidden;
  const at::Tensor mlp = dropout.on_branch(
      proj_.forward(ops::dropout(activated, dropout.mask(Site::kActivation, index_))), Site::kMlpBranch, index_);
  return {saved.norm_2.sum, ls_2_.forward(mlp, saved.mlp_branch)};
}

at::Tensor Block::backward(const at::Tensor& grad, const BlockLayout& layout, const Saved& saved,
                           at::Tensor& dcontext) const {
  const Dropout& dropout = layout.dropout;
  at::Tensor dhidden =
      fc_.backward_from(proj_, dropout.on_branch(ls_2_.backward(grad, saved.mlp_branch), Site::kMlpBranch, index_),
                        saved.hidden, gelu_, dropout.mask(Site::kActivation, index_));
  const at::Tensor dmiddle =
      ln_2_.backward(fc_.product_backward(dhidden, ln_2_.output(saved.norm_2)), grad, saved.norm_2);
  dhidden.reset();

  const at::Tensor dout = out_proj_.backward(
      dropout.on_branch(ls_1_.backward(dmiddle, saved.attention_branch), Site::kAttentionBranch, index_),
      saved.attended.out);
  const at::Tensor dnormed = attention_backward(dout, layout, saved, dcontext);
  for (const Linear* linear : {&proj_, &fc_, &out_proj_, &in_proj_}) linear->finish_grad();
  if (!layout.query_rows.defined()) return ln_1_.backward(dnormed, dmiddle, saved.norm_1);
  return ops::add_rows(ln_1_.backward(dnormed, {}, saved.norm_1), layout.query_rows, dmiddle);
}

ops::Qkv Block::project(const at::Tensor& x, const BlockLayout& layout, at::Tensor* past) const {
  if (projects_at_once(layout) && past == nullptr) return split(in_proj_.forward(x));
  const int64_t width = in_proj_.inputs();
  const Linear keys_and_values = in_proj_.outputs(width, 2 * width);
  at::Tensor kv = past != nullptr ? *past : at::Tensor();
  if (!ln_context_) {
    kv = kv.defined() ? at::cat({kv, keys_and_values.forward(x)}) : keys_and_values.forward(x);
  } else if (!kv.defined()) {
    kv = keys_and_values.forward(ln_context_->forward(layout.context, {}).y);
  }
  if (past != nullptr) *past = kv;
  return split(picked(kv, layout.key_rows), in_proj_.outputs(0, width).forward(picked(x, layout.query_rows)));
}

// Back through the attention and through `project`.
at::Tensor Block::attention_backward(const at::Tensor& dout, const BlockLayout& layout, const Saved& saved,
                                     at::Tensor& dcontext) const {
  const at::Tensor x = ln_1_.output(saved.norm_1);
  const int64_t width = x.size(1);
  const bool at_once = projects_at_once(layout);
  at::Tensor djoined = x.new_empty({saved.qkv.k.size(0), (at_once ? 3 : 2) * width});
  const at::Tensor dq = at_once ? at::Tensor() : dout.new_empty(dout.sizes());
  ops::dropped_attention_backward(dout, saved.qkv, saved.attended, layout.attention,
                                  layout.dropout.mask(Site::kAttention, index_), split(djoined, dq));
  if (at_once) return in_proj_.backward(djoined, x);

  const Linear queries = in_proj_.outputs(0, width), keys_and_values = in_proj_.outputs(width, 2 * width);
  if (ln_context_) {
    const ops::Normalized context = ln_context_->forward(layout.context, {});
    dcontext = ln_context_->backward(keys_and_values.backward(djoined, context.y), dcontext, context);
    return queries.backward(dq, x);
  }
  if (layout.key_rows.defined()) djoined = ops::add_rows(x.new_zeros({x.size(0), 2 * width}), layout.key_rows, djoined);
  const at::Tensor dx = keys_and_values.backward(djoined, x);
  const at::Tensor dqueried = queries.backward(dq, picked(x, layout.query_rows));
  return layout.query_rows.defined() ? ops::add_rows(dx, layout.query_rows, dqueried) : dx.add_(dqueried);
}

}  // namespace diptych
