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

// One forward pass, until its backward pass has run.
struct Transformer::Pass {
  BlockLayout inner;
  BlockLayout last;
  std::vector<Block::Saved> saved;
  bool recompute;
};

Transformer::Transformer(const Scope& scope, const TransformerConfig& config, const BlockInit& init)
    : heads_(config.heads) {
  for (int64_t i = 0; i < config.layers; ++i)
    blocks_.emplace_back(scope / init.names.blocks / std::to_string(i), config, init, i);
}

at::Tensor Transformer::operator()(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout) const {
  BlockLayout inner{.attention = {sequences.offsets, sequences.offsets, heads_, sequences.causal}, .dropout = dropout};
  if (!sequences.key_rows.empty()) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "sequences that share rows have no backward pass");
    inner.attention.key_offsets = sequences.key_offsets;
    inner.key_rows = to_device(sequences.key_rows, x.device());
  }
  const auto pass = std::make_shared<Pass>(
      Pass{.inner = inner, .last = narrowed(inner, sequences.keep, x.device()), .recompute = recompute_});
  Stream stream{.residual = x.detach()};
  for (const Block& block : blocks_) {
    Block::Saved saved;
    stream = block.forward(stream, &block == &blocks_.back() ? pass->last : pass->inner, saved);
    if (recompute_) saved = {.norm_1 = {.sum = saved.norm_1.sum}};
    if (at::GradMode::is_enabled()) pass->saved.push_back(std::move(saved));
  }
  return ops::with_backward(stream.residual.add(stream.branch), x,
                            [this, pass](const at::Tensor& grad) { return backward(grad.contiguous(), *pass); });
}

at::Tensor Transformer::backward(at::Tensor grad, Pass& pass) const {
  for (; !pass.saved.empty(); pass.saved.pop_back()) {
    const Block& block = blocks_[pass.saved.size() - 1];
    const BlockLayout& layout = &block == &blocks_.back() ? pass.last : pass.inner;
    Block::Saved& saved = pass.saved.back();
    if (pass.recompute) block.forward({.residual = saved.norm_1.sum}, layout, saved);
    grad = block.backward(grad, layout, saved);
  }
  return grad;
}

}  // namespace diptych
