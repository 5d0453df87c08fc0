#pragma once

#include "models/config.h"
#include "models/dropout.h"
#include "models/layers.h"
#include "ops/attention.h"

namespace diptych {

// What a library calls the stack and the parts of a block.
struct BlockNames {
  const char *blocks, *norm_1, *in_proj, *out_proj, *scale_1, *norm_2, *fc, *proj, *scale_2;
};
constexpr BlockNames kOpenClipNames{"resblocks", "ln_1",        "attn.in_proj_", "attn.out_proj.", "ls_1", "ln_2",
                                    "mlp.c_fc.", "mlp.c_proj.", "ls_2"};
constexpr BlockNames kTimmNames{"blocks", "norm1",    "attn.qkv.", "attn.proj.", "ls1",
                                "norm2",  "mlp.fc1.", "mlp.fc2.",  "ls2"};

// How a block's parameters are declared, which differs between the towers.
struct BlockInit {
  Init in_proj, out_proj, fc, proj;  // The four matrices.
  bool zero_mlp_biases = false;      // Or else they are as PyTorch makes them.
  BlockNames names = kOpenClipNames;
};

// Which rows a block works on.
struct BlockLayout {
  ops::AttentionLayout attention;
  at::Tensor query_rows;  // If defined, only these rows come out; the others just give keys and values.
  at::Tensor key_rows;    // If defined, the row of each key: sequences then share rows, and there is no backward pass.
  Dropout dropout;
};

// The residual stream [tokens, width] is `residual + branch`. That sum is left to the next norm, which fuses it.
struct Stream {
  at::Tensor residual;
  at::Tensor branch;  // May be undefined.
};

// A pre-norm transformer block, with its backward pass written out.
class Block {
 public:
  // What the backward pass needs from the forward pass. It makes the outputs of the norms and of the activation again,
  // which takes under 1% of a step and saves 6 of every 16 values.
  struct Saved {
    ops::Normalized norm_1;
    ops::Qkv qkv;
    ops::Attended attended;
    at::Tensor attention_branch;
    ops::Normalized norm_2;
    at::Tensor hidden;
    at::Tensor mlp_branch;
  };

  Block(const Scope& scope, const TransformerConfig& config, const BlockInit& init, int64_t index);

  Stream forward(const Stream& in, const BlockLayout& layout, Saved& saved) const;

  // From the gradient of the stream that came out to that of the stream that went in.
  at::Tensor backward(const at::Tensor& grad, const BlockLayout& layout, const Saved& saved) const;

 private:
  at::Tensor activate(const at::Tensor& hidden, const Dropout& dropout) const;
  ops::Qkv project(const at::Tensor& x, const BlockLayout& layout) const;
  at::Tensor attention_backward(const at::Tensor& dout, const BlockLayout& layout, const Saved& saved) const;

  // In the order of open_clip's parameters.
  LayerNorm ln_1_;
  Linear in_proj_;
  Linear out_proj_;
  LayerScale ls_1_;
  LayerNorm ln_2_;
  Linear fc_;
  Parameter* fc_bias_;  // Added by the activation.
  Linear proj_;
  LayerScale ls_2_;
  bool quick_gelu_;
  int64_t index_;
};

}  // namespace diptych
