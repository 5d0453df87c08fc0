#include "models/transformer.h"

#include <ATen/core/grad_mode.h>

#include <numeric>

#include "device/transfer.h"
#include "ops/autograd.h"

namespace diptych {
namespace {

// `layout` with one query for each sequence, unless every row is kept.
BlockLayout narrowed(BlockLayout layout, Keep keep, c10::Device device) {
  if (keep == Keep::kAll) return layout;
  TORCH_CHECK(keep == Keep::kLast || !layout.attention.causal, "the first token of a causal sequence sees nothing");
  std::vector<int64_t>& offsets = layout.attention.query_offsets;
  std::vector<int64_t> rows;
  for (size_t i = 1; i < offsets.size(); ++i) rows.push_back(keep == Keep::kFirst ? offsets[i - 1] : offsets[i] - 1);
  layout.query_rows = to_device(rows, device);
  std::iota(offsets.begin(), offsets.end(), 0);
  return layout;
}

}  // namespace

Sequences Sequences::uniform(int64_t count, int64_t length, Keep keep) {
  Sequences sequences{.keep = keep};
  for (int64_t i = 0; i <= count; ++i) sequences.offsets.push_back(i * length);
  return sequences;
}

// One forward pass, until its backward pass has run.
struct Transformer::Pass {
  BlockLayout inner, last, across;
  bool recompute;
  std::vector<std::pair<size_t, Block::Saved>> saved;  // Of each block that is not locked, with its number.
};

Transformer::Transformer(const Scope& scope, const TransformerConfig& config, const BlockInit& init,
                         Block::Attends attends)
    : heads_(config.heads) {
  for (int64_t i = 0; i < config.layers; ++i)
    blocks_.emplace_back(scope / init.names.blocks / std::to_string(i), config, init, i);
  for (int64_t i = 0; attends == Block::Attends::kContext && i < config.layers; ++i)
    blocks_.emplace(blocks_.begin() + 2 * i + 1, scope / "cross_attn" / std::to_string(i), config, init, i, attends);
}

at::Tensor Transformer::operator()(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout) const {
  const auto pass = std::make_shared<Pass>(start(sequences, dropout, x.device()));
  if (sequences.past != nullptr) sequences.past->resize(blocks_.size());
  Stream stream{.residual = x.detach()};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    Block::Saved saved;
    stream = blocks_[i].forward(stream, layout_of(i, *pass), saved,
                                sequences.past != nullptr ? &(*sequences.past)[i] : nullptr);
    if (recompute_) saved = {.norm_1 = {.sum = saved.norm_1.sum}};
    if (at::GradMode::is_enabled() && !blocks_[i].is_locked()) pass->saved.emplace_back(i, std::move(saved));
  }
  at::Tensor y = stream.residual.add(stream.branch);
  if (pass->saved.empty()) return y;
  return ops::with_joint_backward(y, {x, sequences.context.defined() ? sequences.context.flatten(0, 1) : at::Tensor()},
                                  [this, pass](const at::Tensor& grad) { return backward(grad.contiguous(), *pass); });
}

Transformer::Pass Transformer::start(const Sequences& sequences, const Dropout& dropout, c10::Device device) const {
  BlockLayout inner{.attention = {sequences.offsets, sequences.offsets, heads_, sequences.causal}, .dropout = dropout};
  if (!sequences.key_rows.empty()) {
    inner.attention.key_offsets = sequences.key_offsets;
    inner.key_rows = to_device(sequences.key_rows, device);
  }
  Pass pass{.inner = inner, .last = narrowed(inner, sequences.keep, device), .recompute = recompute_};
  if (const at::Tensor& context = sequences.context; context.defined()) {
    TORCH_CHECK(sequences.keep == Keep::kAll, "cross-attention keeps every row");
    pass.across = {.attention = {sequences.context_offsets,
                                 Sequences::uniform(context.size(0), context.size(1), Keep::kAll).offsets, heads_},
                   .context = context.detach().flatten(0, 1)};
  }
  return pass;
}

const BlockLayout& Transformer::layout_of(size_t block, const Pass& pass) const {
  if (blocks_[block].attends_context()) return pass.across;
  return block + 1 == blocks_.size() ? pass.last : pass.inner;
}

// The gradients of the input and of the context.
std::vector<at::Tensor> Transformer::backward(at::Tensor grad, Pass& pass) const {
  at::Tensor dcontext;
  for (; !pass.saved.empty(); pass.saved.pop_back()) {
    auto& [i, saved] = pass.saved.back();
    if (pass.recompute) blocks_[i].forward({.residual = saved.norm_1.sum}, layout_of(i, pass), saved);
    grad = blocks_[i].backward(grad, layout_of(i, pass), saved, dcontext);
  }
  return {grad, dcontext};
}

}  // namespace diptych
