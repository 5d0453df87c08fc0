#pragma once

#include "models/block.h"

namespace diptych {

// The rows of each sequence that a tower goes on to use. The last block computes only those.
enum class Keep : uint8_t { kAll, kFirst, kLast };

// Sequences packed end to end as [tokens, width]: sequence i is the rows [offsets[i], offsets[i + 1]).
struct Sequences {
  std::vector<int64_t> offsets;
  bool causal = false;
  Keep keep = Keep::kAll;

  // If there are any, the keys of sequence i are not its own rows but key_rows[key_offsets[i], key_offsets[i + 1]).
  std::vector<int32_t> key_rows;
  std::vector<int64_t> key_offsets;

  // For cross-attention, [contexts, tokens, width]: the rows [context_offsets[i], context_offsets[i + 1]) see context
  // i.
  at::Tensor context;
  std::vector<int64_t> context_offsets;

  // For writing a text token by token, without gradients. Each block keeps its keys and values here, and `key_rows`
  // then counts the rows of all calls so far.
  std::vector<at::Tensor>* past = nullptr;

  static Sequences uniform(int64_t count, int64_t length, Keep keep);
};

// The stack of blocks that every tower shares. To autograd it is one node.
class Transformer {
 public:
  // With kContext, a cross-attention block follows each block.
  Transformer(const Scope& scope, const TransformerConfig& config, const BlockInit& init,
              Block::Attends attends = Block::Attends::kItself);

  // Keeps only each block's input for the backward pass, and computes the rest again there.
  void set_recompute(bool recompute) { recompute_ = recompute; }

  bool is_locked() const { return blocks_.back().is_locked(); }

  // Returns the kept rows, in fp32. Dropout needs sequences of one length.
  at::Tensor operator()(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout = {}) const;

 private:
  struct Pass;
  Pass start(const Sequences& sequences, const Dropout& dropout, c10::Device device) const;
  const BlockLayout& layout_of(size_t block, const Pass& pass) const;
  std::vector<at::Tensor> backward(at::Tensor grad, Pass& pass) const;

  std::vector<Block> blocks_;
  int64_t heads_;
  bool recompute_ = false;
};

}  // namespace diptych
