#pragma once

#include "nn/dropout.h"
#include "nn/linear.h"
#include "ops/attention.h"

namespace diptych {

// What one block works on in one forward pass, besides its input.
struct BlockPass {
  std::shared_ptr<const ops::AttentionLayout> layout;
  at::Tensor query_rows;  // If defined, only these rows come out; the others just give keys and values.
  at::Tensor key_rows;    // If defined, the row of each key: sequences may then share rows, or leave some out.
  at::Tensor positions;   // Of the rows. If undefined, each sequence counts from 0.
  Activation context;     // What cross-attention takes its keys and values from.
  Dropout dropout;
  int64_t index = 0;           // Of the block.
  at::Tensor* past = nullptr;  // Holds the keys and values of earlier calls, side by side. This call's come after them.

  ops::Mask mask(Dropout::Site site) const { return dropout.mask(site, index); }
  at::Tensor drop_values(const at::Tensor& x, Dropout::Site site) const { return drop(x, mask(site)).value; }
  at::Tensor drop_path(const at::Tensor& x, Dropout::Site site) const { return dropout.drop_path(x, site, index); }
};

// softmax(q k' / sqrt(head_width)) v. `parts` is {q, k, v}, or {q, kv} or {qkv} with some of them side by side.
at::Tensor attend(const std::vector<at::Tensor>& parts, const BlockPass& pass);

// The first branch of a block.
using TokenMixer = Layer<at::Tensor(const Activation& x, const BlockPass& pass)>;

// PyTorch's MultiheadAttention, or timm's Attention.
class Attention : public TokenMixer {
 public:
  struct Options {
    int64_t width;
    Init in, out;  // The two matrices.
    std::array<const char*, 2> names{"qkv", "proj"};
    std::optional<Init> in_bias = Init::constant(0);
  };
  Attention(const Scope& scope, const Options& options);

 private:
  at::Tensor forward(const Activation& x, const BlockPass& pass) const override;
  at::Tensor keys_and_values(const Activation& x, const BlockPass& pass) const;

  int64_t width_;
  Linear in_, out_;
};

// Attention with one query for each image, [images, width], to its tokens [images, tokens, width], in fp32 and up to
// the projection of its result. The query is taken back through the keys' matrix, and the values' matrix comes after
// the weighted sum, so no token is ever projected. The keys' bias changes no softmax, and is not needed. `mask`,
// [images, 1, tokens], is added to the scores.
at::Tensor attend_with_one_query(const at::Tensor& queries, const at::Tensor& tokens, const at::Tensor& key_weight,
                                 const at::Tensor& value_weight, const at::Tensor& value_bias, int64_t heads,
                                 const at::Tensor& mask = {});

}  // namespace diptych
