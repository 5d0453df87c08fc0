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

  // If there are any, sequence i is instead the rows key_rows[key_offsets[i], key_offsets[i + 1]): some rows of other
  // sequences, and then its own. Only without gradients.
  std::vector<int32_t> key_rows;
  std::vector<int64_t> key_offsets;
};

// The stack of blocks that every tower shares. To autograd it is one node.
class Transformer {
 public:
  Transformer(const Scope& scope, const TransformerConfig& config, const BlockInit& init);

  // Keeps only each block's input for the backward pass, and computes the rest again there.
  void set_recompute(bool recompute) { recompute_ = recompute; }

  // Returns the kept rows, in fp32. Dropout needs sequences of one length.
  at::Tensor operator()(const at::Tensor& x, const Sequences& sequences, const Dropout& dropout = {}) const;

 private:
  struct Pass;
  at::Tensor backward(at::Tensor grad, Pass& pass) const;

  std::vector<Block> blocks_;
  int64_t heads_;
  bool recompute_ = false;
};

}  // namespace diptych
