#pragma once

#include "models/vit/config.h"
#include "nn/transformer.h"

namespace diptych {

// timm's Eva: a ViT with other blocks. Meta's Perception Encoder (PE-Core) is one too.
struct EvaConfig {
  VitConfig vit;
  bool qkv_fused = true;          // One matrix, with biases for q and v beside it.
  bool key_bias = false;          // That matrix has a bias of its own instead, as in PE-Core.
  bool swiglu = false;            // With a norm before its last matrix, in the place of the MLP.
  bool inner_norm = false;        // Between attention and its projection.
  bool post_norm = false;         // Of each branch's result, and not of its input.
  bool rope = false;              // As well as the table of positions.
  std::optional<Size> rope_grid;  // That the angles are stretched to span, whatever the image's own.
  double rope_offset = 0;         // Of the first row and column.
  bool rope_columns_first = false;
};

// The blocks of EVA01, EVA02 and PE-Core, for images with that grid of patches, as timm names and starts them.
MakeBlock eva_blocks(const EvaConfig& config, Size grid, c10::Device device);

extern const Family kEvaFamily;

}  // namespace diptych
