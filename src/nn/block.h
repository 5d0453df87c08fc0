#pragma once

#include "nn/attention.h"
#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/transformer_config.h"

namespace diptych {

// What a Transformer stacks. With `query_rows`, only those rows of the stream come out.
class Block : public Layer<Stream(Stream x, const BlockPass& pass)> {
 public:
  using Layer::Layer;
  bool is_block() const override { return true; }
};

// Makes the two branches of a block, each in the place that it is given.
struct Branches {
  std::function<std::unique_ptr<TokenMixer>(const Scope&)> attention;
  std::function<std::unique_ptr<FeedForward>(const Scope&)> mlp;
};

// Whose names a block's parts have.
enum class Library : uint8_t { kOpenClip, kTimm };

// How the four matrices of a block with Attention and an Mlp start.
struct BlockInit {
  Init qkv, out, first, second;

  static BlockInit as_pytorch(const TransformerConfig& config);
};

// Attention and an Mlp, with that library's names and biases.
Branches usual_branches(const TransformerConfig& config, const BlockInit& init, Library library);

class PreNormBlock : public Block {
 public:
  PreNormBlock(const Scope& scope, const TransformerConfig& config, const Branches& branches, Library library,
               bool attends_context = false);

 private:
  Stream forward(Stream x, const BlockPass& pass) const override;
  BlockPass with_normalized_context(BlockPass pass) const;

  LayerNorm norm_1_;
  std::unique_ptr<TokenMixer> attention_;
  LayerScale scale_1_;
  std::unique_ptr<LayerNorm> context_norm_;
  LayerNorm norm_2_;
  std::unique_ptr<FeedForward> mlp_;
  LayerScale scale_2_;
};

}  // namespace diptych
