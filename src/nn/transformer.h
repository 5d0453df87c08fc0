#pragma once

#include "nn/block.h"

namespace diptych {

// The rows of each sequence that an encoder goes on to use. The last block computes only those.
enum class Keep : uint8_t { kAll, kFirst, kLast };

// Sequences packed end to end as [tokens, width]: sequence i is the rows [offsets[i], offsets[i + 1]).
struct Sequences {
  std::vector<int64_t> offsets;
  bool causal = false;
  Keep keep = Keep::kAll;

  // If there are any, the keys of sequence i are not its own rows but key_rows[key_offsets[i], key_offsets[i + 1]).
  std::vector<int32_t> key_rows;
  std::vector<int64_t> key_offsets;

  at::Tensor positions;    // Of the rows, for blocks that encode them. If undefined, each sequence counts from 0.
  at::Tensor hidden_keys;  // See AttentionLayout.

  // For cross-attention, [contexts, tokens, width]: the rows [context_offsets[i], context_offsets[i + 1]) see context
  // i.
  at::Tensor context;
  std::vector<int64_t> context_offsets;

  // For writing a text token by token, without gradients. Each block keeps its keys and values here, and `key_rows`
  // then counts the rows of all calls so far.
  std::vector<at::Tensor>* past = nullptr;

  // A stage of a pipeline runs only these blocks.
  int64_t first_block = 0, end_block = INT64_MAX;

  static Sequences uniform(int64_t count, int64_t length, Keep keep);
};

// Makes the block of that number, in the place that it is given.
using MakeBlock = std::function<std::unique_ptr<Block>(const Scope& scope, int64_t index)>;

// Pre-norm blocks with Attention and an Mlp.
MakeBlock usual_blocks(const TransformerConfig& config, const BlockInit& init, Library library,
                       bool attends_context = false);

// A stack of blocks. It gives the rows that are kept, in fp32. Unless sequences have one length, dropout must be by
// row.
class Transformer : public Layer<at::Tensor(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout)> {
 public:
  // The blocks are the children `0`, `1` and so on.
  Transformer(const Scope& scope, const TransformerConfig& config, const MakeBlock& make_block);

  // Puts a block that attends to the context after each block, as the children of `parent`.
  void add_cross_attention(Module& parent, const MakeBlock& make_block);

  const std::vector<std::unique_ptr<Block>>& blocks() const { return blocks_; }

 private:
  at::Tensor forward(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout) const override;
  Stream run(const Block& block, Stream x, const BlockPass& pass) const;

  int64_t heads_;
  std::vector<std::unique_ptr<Block>> blocks_, cross_blocks_;
};

}  // namespace diptych
