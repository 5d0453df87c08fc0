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

  // Xavier's rule for `in_proj`, and by fan-in elsewhere.
  static BlockInit as_pytorch(const TransformerConfig& config);
};

// Which rows a block works on.
struct BlockLayout {
  ops::AttentionLayout attention;
  at::Tensor query_rows;  // If defined, only these rows come out; the others just give keys and values.
  at::Tensor key_rows;    // If defined, the row of each key: sequences may then share rows, or leave some out.
  at::Tensor context;     // What a cross-attention block takes its keys and values from.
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

  enum class Attends : uint8_t { kItself, kContext };

  Block(const Scope& scope, const TransformerConfig& config, const BlockInit& init, int64_t index,
        Attends attends = Attends::kItself);

  bool attends_context() const { return ln_context_.has_value(); }
  bool is_locked() const { return fc_.is_locked(); }

  // `past`, if given, holds the keys and values of earlier calls, side by side. This call's rows come after them.
  Stream forward(const Stream& in, const BlockLayout& layout, Saved& saved, at::Tensor* past = nullptr) const;

  // From the gradient of the stream that came out to that of the stream that went in. The context's is added to
  // `dcontext`, which may start undefined.
  at::Tensor backward(const at::Tensor& grad, const BlockLayout& layout, const Saved& saved,
                      at::Tensor& dcontext) const;

 private:
  ops::Qkv project(const at::Tensor& x, const BlockLayout& layout, at::Tensor* past) const;
  at::Tensor attention_backward(const at::Tensor& dout, const BlockLayout& layout, const Saved& saved,
                                at::Tensor& dcontext) const;
  bool projects_at_once(const BlockLayout& layout) const {
    return !attends_context() && !layout.query_rows.defined() && !layout.key_rows.defined();
  }

  // In the order of open_clip's parameters.
  LayerNorm ln_1_;
  Linear in_proj_;
  Linear out_proj_;
  LayerScale ls_1_;
  std::optional<LayerNorm> ln_context_;
  LayerNorm ln_2_;
  Linear fc_;

  Linear proj_;
  LayerScale ls_2_;
  Gelu gelu_;
  int64_t index_;
};

}  // namespace diptych
