#pragma once

namespace diptych {

struct DropRates {
  double hidden =
      0;  // Of a ViT's embeddings and of each branch's result; of a convolutional network's pooled features.
  double activation = 0;  // After the GELU.
  double attention = 0;   // Of the attention's weights.
  double path = 0;        // Of whole branches. It rises from 0 in the first block to this in the last.

  bool any() const { return hidden > 0 || activation > 0 || attention > 0 || path > 0; }
};

}  // namespace diptych
