#include "nn/transformer.h"

#include <numeric>

#include "device/transfer.h"
#include "nn/lora/dropout.h"
#include "nn/recompute.h"

namespace diptych {
namespace {

using Layout = ops::AttentionLayout;

BlockPass self_attention(const Sequences& sequences, int64_t heads, const Dropout& dropout, c10::Device device) {
  const bool has_key_rows = !sequences.key_rows.empty();
  const Layout layout{sequences.offsets, has_key_rows ? sequences.key_offsets : sequences.offsets, heads,
                      sequences.causal, sequences.hidden_keys};
  return {.layout = std::make_shared<Layout>(layout),
          .key_rows = has_key_rows ? to_device(sequences.key_rows, device) : at::Tensor(),
          .positions = sequences.positions,
          .dropout = dropout};
}

BlockPass cross_attention(const Sequences& sequences, int64_t heads) {
  const at::Tensor& context = sequences.context;
  TORCH_CHECK(sequences.keep == Keep::kAll, "cross-attention keeps every row");
  const Layout layout{sequences.context_offsets,
                      Sequences::uniform(context.size(0), context.size(1), Keep::kAll).offsets, heads};
  return {.layout = std::make_shared<Layout>(layout), .context = context.flatten(0, 1)};
}

// Leaves one query for each sequence, unless every row is kept.
void narrow(BlockPass& pass, Keep keep, c10::Device device) {
  if (keep == Keep::kAll) return;
  const auto layout = std::make_shared<Layout>(*pass.layout);
  TORCH_CHECK(keep == Keep::kLast || !layout->causal, "the first token of a causal sequence sees nothing");
  std::vector<int64_t>& offsets = layout->query_offsets;
  std::vector<int64_t> rows;
  for (size_t i = 1; i < offsets.size(); ++i) rows.push_back(keep == Keep::kFirst ? offsets[i - 1] : offsets[i] - 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  pass.query_rows = to_device(rows, device);
  pass.layout = layout;
  pass.dropout = pass.dropout.of_rows(pass.query_rows);
}

}  // namespace

Sequences Sequences::uniform(int64_t count, int64_t length, Keep keep) {
  Sequences sequences{.keep = keep};
  for (int64_t i = 0; i <= count; ++i) sequences.offsets.push_back(i * length);
  return sequences;
}

MakeBlock usual_blocks(const TransformerConfig& config, const BlockInit& init, Library library, bool attends_context) {
  return [=](const Scope& scope, int64_t /*index*/) {
    return std::make_unique<PreNormBlock>(scope, config, usual_branches(config, init, library), library,
                                          attends_context);
  };
}

Transformer::Transformer(const Scope& scope, const TransformerConfig& config, const MakeBlock& make_block)
    : Layer(scope), heads_(config.heads) {
  for (int64_t i = 0; i < config.layers; ++i) blocks_.push_back(make_block(child(std::to_string(i)), i));
}

void Transformer::add_cross_attention(Module& parent, const MakeBlock& make_block) {
  for (int64_t i = 0; i < std::ssize(blocks_); ++i)
    cross_blocks_.push_back(make_block(parent.child(std::to_string(i)), i));
}

at::Tensor Transformer::forward(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout) const {
  LoraDropout::pack_as(sequences.offsets);
  BlockPass own = self_attention(sequences, heads_, dropout, x.device());
  BlockPass across = cross_blocks_.empty() ? BlockPass() : cross_attention(sequences, heads_);
  if (sequences.past != nullptr) sequences.past->resize(2 * blocks_.size());
  Stream stream{.residual = x};
  for (int64_t i = sequences.first_block; i < std::min(sequences.end_block, std::ssize(blocks_)); ++i) {
    own.index = i;
    if (i + 1 == std::ssize(blocks_)) narrow(own, sequences.keep, x.device());
    if (sequences.past != nullptr) {
      own.past = &(*sequences.past)[2 * i];
      across.past = own.past + 1;
    }
    stream = run(*blocks_[i], std::move(stream), own);
    if (!cross_blocks_.empty()) stream = run(*cross_blocks_[i], std::move(stream), across);
  }
  return stream.sum();
}

Stream Transformer::run(const Block& block, Stream x, const BlockPass& pass) const {
  if (!recomputes()) return block(std::move(x), pass);
  return {recompute(block, {x.sum(), pass.context.value}, [&block, again = pass](const ops::Tensors& inputs) mutable {
    again.context = inputs[1];
    return block({.residual = inputs[0]}, again).sum();
  })};
}

}  // namespace diptych
