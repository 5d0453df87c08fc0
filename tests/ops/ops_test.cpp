#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/adamw.h"
#include "ops/add_layer_norm.h"
#include "ops/attention.h"
#include "ops/bias_gelu.h"
#include "ops/checks/self_check.h"
#include "ops/to_patches.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

// Each operator against ATen's own operators and autograd in fp64. Given fp32 it runs its kernel, and given fp64 its
// plain form, so both are checked.
namespace diptych::testing {
namespace {

class Ops : public OnEachInstructionSet {
 protected:
  Ops() { at::manual_seed(0); }
};

constexpr std::array kTypes{at::kFloat, at::kDouble};
constexpr std::array<std::pair<int64_t, int64_t>, 7> kRowsAndWidths{
    {{1, 1}, {3, 7}, {2, 16}, {33, 17}, {5, 63}, {67, 768}, {130, 1001}}};

at::Tensor reference_attention(const ops::Qkv& x, const ops::AttentionLayout& layout) {
  std::vector<at::Tensor> outputs;
  for (size_t i = 1; i < layout.key_offsets.size(); ++i) {
    const auto by_head = [&](const at::Tensor& rows, const std::vector<int64_t>& offsets) {
      return rows.slice(0, offsets[i - 1], offsets[i]).unflatten(1, {layout.heads, -1}).transpose(0, 1);
    };
    const at::Tensor q = by_head(x.q, layout.query_offsets);
    const at::Tensor k = by_head(x.k, layout.key_offsets);
    const at::Tensor all = q.new_ones({q.size(1), k.size(1)}, at::kBool);
    const at::Tensor seen = layout.causal ? all.tril(k.size(1) - q.size(1)) : all;
    outputs.push_back(
        at::scaled_dot_product_attention(q, k, by_head(x.v, layout.key_offsets), seen).transpose(0, 1).flatten(1));
  }
  return at::cat(outputs);
}

void check_attention(const ops::AttentionLayout& layout, int64_t head_width) {
  const int64_t width = layout.heads * head_width;
  const at::Tensor q = random_floats({layout.query_offsets.back(), width}, 2);
  const at::Tensor kv = random_floats({layout.key_offsets.back(), 2 * width});
  const at::Tensor dout = random_floats(q.sizes());
  const auto split = [&](const at::Tensor& queries, const at::Tensor& both) {
    return ops::Qkv{queries, both.slice(1, 0, width), both.slice(1, width)};
  };
  const at::Tensor q64 = exact(q), kv64 = exact(kv);
  const at::Tensor expected = reference_attention(split(q64, kv64), layout);
  expected.backward(dout.to(at::kDouble));
  for (const at::ScalarType type : kTypes) {
    const ops::Qkv x = split(q.to(type), kv.to(type));
    const ops::Attended got = ops::attention(x, layout);
    const at::Tensor dq = x.q.new_full(q.sizes(), NAN), dkv = x.q.new_full(kv.sizes(), NAN);
    ops::attention_backward(dout.to(type), x, got, layout, split(dq, dkv));
    EXPECT_TRUE(close(got.out, expected));
    EXPECT_TRUE(close(dq, q64.grad()));
    EXPECT_TRUE(close(dkv, kv64.grad()));
  }
}

}  // namespace

TEST_P(Ops, AddLayerNorm) {
  for (const auto& [rows, width] : kRowsAndWidths) {
    for (const bool fused : {false, true}) {
      // An offset, which a one-pass variance would not survive.
      const at::Tensor x = random_floats({rows, width}).add(8), branch = random_floats({rows, width});
      const at::Tensor gamma = random_floats(width), beta = random_floats(width);
      const at::Tensor dy = random_floats({rows, width}), dsum = random_floats({rows, width});
      const at::Tensor x64 = exact(x), gamma64 = exact(gamma), beta64 = exact(beta);
      const at::Tensor sum = fused ? x64.add(branch) : x64;
      const at::Tensor y = at::layer_norm(sum, width, gamma64, beta64, 1e-5);
      y.mul(dy).add(sum.mul(dsum), fused ? 1 : 0).sum().backward();
      for (const at::ScalarType type : kTypes) {
        const auto if_fused = [&](const at::Tensor& t) { return fused ? t.to(type) : at::Tensor(); };
        const ops::Normalized got =
            ops::add_layer_norm(x.to(type), if_fused(branch), gamma.to(type), beta.to(type), 1e-5, type);
        const ops::NormGradients grads = ops::add_layer_norm_backward(dy.to(type), if_fused(dsum), got, gamma.to(type));
        EXPECT_TRUE(close(got.sum, sum));
        EXPECT_TRUE(close(got.y, y));
        EXPECT_TRUE(close(grads.dgamma, gamma64.grad()));
        EXPECT_TRUE(close(grads.dbeta, beta64.grad()));
        // At width 1 the true gradient is 0, and rounding is multiplied by 1 / sqrt(eps).
        EXPECT_TRUE(close(grads.dx, x64.grad(), width == 1 ? 1e-4 : 3e-6));
      }
    }
  }
}

TEST_P(Ops, BiasGelu) {
  for (const auto& [rows, width] : kRowsAndWidths) {
    for (const auto& [form, scale] : {std::pair{Gelu::kExact, 1.0},
                                      {Gelu::kQuick, 1.0},
                                      {Gelu::kTanh, 1.0},
                                      {Gelu::kExact, 60.0},
                                      {Gelu::kQuick, 60.0},
                                      {Gelu::kTanh, 60.0}}) {
      const at::Tensor x = random_floats({rows, width}, scale), bias = random_floats(width),
                       dy = random_floats({rows, width});
      const at::Tensor x64 = exact(x), bias64 = exact(bias), z = x64.add(bias64);
      const at::Tensor y =
          form == Gelu::kQuick ? z.mul(z.mul(1.702).sigmoid()) : at::gelu(z, form == Gelu::kTanh ? "tanh" : "none");
      y.backward(dy.to(at::kDouble));
      for (const at::ScalarType type : kTypes) {
        const auto [dx, dbias] = ops::bias_gelu_backward(dy.to(type), x.to(type), bias.to(type), form);
        EXPECT_TRUE(close(ops::bias_gelu(x.to(type), bias.to(type), form), y, 5e-7));
        EXPECT_TRUE(close(dx, x64.grad(), 1e-6));
        EXPECT_TRUE(close(dbias, bias64.grad()));
      }
    }
  }
}

TEST_P(Ops, Attention) {
  const std::vector<int64_t> ragged{0, 1, 3, 20, 97, 227};
  for (const int64_t head_width : {1, 7, 64, 88}) {
    for (const bool causal : {false, true}) {
      check_attention({ragged, ragged, 3, causal}, head_width);
      check_attention({{0, 1, 2, 3, 4, 5}, ragged, 2, causal}, head_width);
      check_attention({{0, 1, 3, 8, 9, 80}, ragged, 1, causal}, head_width);
    }
  }
}

TEST_P(Ops, NanInOneCallDoesNotReachTheNext) {
  const at::Tensor poison = random_floats({200, 96}).fill_(NAN);
  const ops::AttentionLayout layout{{0, 200}, {0, 200}, 1, false};
  const ops::Attended poisoned = ops::attention({poison, poison, poison}, layout);
  ops::attention_backward(poison, {poison, poison, poison}, poisoned, layout,
                          {poison.clone(), poison.clone(), poison.clone()});
  EXPECT_TRUE(poisoned.out.isnan().all().item<bool>());
  EXPECT_TRUE(ops::bias_gelu(poison, poison[0], Gelu::kExact).isnan().all().item<bool>());
  check_attention({{0, 5, 75}, {0, 5, 75}, 1, true}, 7);
}

TEST_P(Ops, ToPatches) {
  const std::array<double, 3> mean{0.48, 0.45, 0.40}, std{0.26, 0.5, 0.27};
  for (const auto& [height, width, patch] :
       {std::array<int64_t, 3>{1, 1, 1}, {28, 42, 14}, {23, 37, 7}, {64, 96, 32}}) {
    const at::Tensor bytes = at::randint(256, {3, height, width, 3}, at::kByte);
    for (const at::Tensor& pixels : {bytes, bytes.mul(1.3).sub(20)}) {  // Erased pixels may leave the range of bytes.
      const at::Tensor image = pixels.permute({0, 3, 1, 2}).to(at::kDouble).div(255);
      for (int64_t c = 0; c < 3; ++c) image.select(1, c).sub_(mean[c]).div_(std[c]);
      const at::Tensor weight = random_floats({5, 3, patch, patch}).to(at::kDouble);
      const at::Tensor expected = at::conv2d(image, weight, {}, patch).permute({0, 2, 3, 1}).flatten(0, 2);
      for (const at::ScalarType type : kTypes) {
        EXPECT_TRUE(
            close(ops::to_patches(pixels, patch, mean, std, type).to(at::kDouble).mm(weight.flatten(1).t()), expected));
      }
    }
  }
}

// The kernel against the plain form in fp64. tests/program/test_training.py compares it with torch.optim.AdamW.
TEST_P(Ops, AdamW) {
  for (const int64_t size : {1, 15, 16, 1001, 70001}) {
    const at::Tensor weight = random_floats(size), m = weight.new_zeros(size), v = weight.new_zeros(size);
    const at::Tensor weight64 = weight.to(at::kDouble), m64 = m.to(at::kDouble), v64 = v.to(at::kDouble);
    for (int64_t step = 1; step <= 5; ++step) {
      const at::Tensor grad = random_floats(size, 3);
      const ops::AdamWSettings settings{
          0.1, 0.9, 0.98, 1e-2, 0.2, m.new_full({}, step, at::kLong), m.new_full({}, 0.7)};
      ops::adamw({weight, grad, m, v}, settings);
      ops::adamw({weight64, grad.to(at::kDouble), m64, v64}, settings);
    }
    EXPECT_TRUE(close(weight, weight64, 1e-6));
    EXPECT_TRUE(close(m, m64, 1e-6));
    EXPECT_TRUE(close(v, v64, 1e-6));
  }
}

// tests/optim compares them with their formulas.
TEST_P(Ops, UpdatesAgreeWithTheirPlainForms) {
  for (const std::string_view name : {"adamw", "lamb_direction", "sgd"}) {
    const auto trial = std::ranges::find(ops::trials(), name, &ops::Trial::name);
    EXPECT_EQ(ops::check(*trial, {}, ops::Depth::kThorough).fault, "") << name;
  }
}

ON_EACH_INSTRUCTION_SET(Ops);

}  // namespace diptych::testing
