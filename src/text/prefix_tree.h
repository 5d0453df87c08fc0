#pragma once

#include "text/tokenizer.h"

namespace diptych {

// Captions with what they have in common stored once. Under a causal mask, a token's activations depend only on the
// tokens up to it, so a prefix that several captions share needs computing once.
struct PrefixTree {
  // Branch i is caption order[i]. Its last token is always its own, even if another caption is the same.
  std::vector<int64_t> order;
  PackedTokens own;                // For each branch, the tokens after those that it shares. They are the tree's nodes.
  std::vector<int32_t> positions;  // Of each node, in its caption.
  PackedTokens paths;              // For each branch, the nodes that spell its whole caption.
};

// No caption is empty.
PrefixTree share_prefixes(const PackedTokens& captions);

}  // namespace diptych
