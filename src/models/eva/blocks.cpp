#include <ATen/ops/cat.h>

#include <cmath>
#include <deque>

#include "device/transfer.h"
#include "models/eva/config.h"
#include "nn/embedding.h"
#include "ops/autograd.h"
#include "ops/rope.h"
#include "ops/swiglu.h"

namespace diptych {
namespace {

const Init kMatrix = Init::normal(0.02);

// See ops::rope. Half of a head's pairs turn with the patch's row, and half with its column. The class token stays.
at::Tensor rope_angles(const EvaConfig& config, Size grid, c10::Device device) {
  constexpr double kTemperature = 10'000;
  const int64_t head_width = config.vit.transformer.width / config.vit.transformer.heads, bands = head_width / 4;
  const Size span = config.rope_grid.value_or(grid);
  std::vector<float> angles;
  const auto add = [&](double coordinate) {
    for (int64_t band = 0; band < bands; ++band) {
      const double angle = coordinate / std::pow(kTemperature, static_cast<double>(band) / static_cast<double>(bands));
      angles.insert(angles.end(), {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
    }
  };
  for (int64_t half = 0; half < 2 * config.vit.class_tokens(); ++half) add(0);
  for (int row = 0; row < grid.height; ++row) {
    for (int column = 0; column < grid.width; ++column) {
      const double y = (row + config.rope_offset) / grid.height * span.height;
      const double x = (column + config.rope_offset) / grid.width * span.width;
      add(config.rope_columns_first ? x : y);
      add(config.rope_columns_first ? y : x);
    }
  }
  return to_device(angles, device).view({-1, head_width});
}

at::Tensor rotate(const at::Tensor& x, const at::Tensor& angles) {
  return ops::with_backward(ops::rope(x.detach(), angles), x, [angles](const at::Tensor& dy) {
    return ops::Tensors{ops::rope(dy, angles, /*inverse=*/true)};
  });
}

Activation swiglu(const at::Tensor& gate, const at::Tensor& x) {
  const std::array inputs{gate.detach(), x.detach()};
  const auto activate = [inputs] { return ops::swiglu(inputs[0], inputs[1]); };
  const auto backward = [inputs](const at::Tensor& dy) {
    const auto [dgate, dx] = ops::swiglu_backward(dy, inputs[0], inputs[1]);
    return ops::Tensors{dgate, dx};
  };
  return {ops::with_backward(activate(), {gate, x}, backward), activate};
}

// `angles` may be undefined.
class EvaAttention : public TokenMixer {
 public:
  EvaAttention(const Scope& scope, const EvaConfig& config, at::Tensor angles, Init out)
      : Layer(scope), angles_(std::move(angles)) {
    const int64_t width = config.vit.transformer.width;
    const Init zero = Init::constant(0);
    if (config.key_bias) {
      in_.emplace_back(child("qkv"), std::vector{3 * width, width}, kMatrix, zero);
    } else if (config.qkv_fused) {
      q_bias_ = &declare("q_bias", {width}, zero);
      v_bias_ = &declare("v_bias", {width}, zero);
      in_.emplace_back(child("qkv"), std::vector{3 * width, width}, kMatrix, std::nullopt);
    } else {
      in_.emplace_back(child("q_proj"), std::vector{width, width}, kMatrix, zero);
      in_.emplace_back(child("k_proj"), std::vector{width, width}, kMatrix, std::nullopt);
      in_.emplace_back(child("v_proj"), std::vector{width, width}, kMatrix, zero);
    }
    norm_ = make_if<LayerNorm>(config.inner_norm, child("norm"), width, config.vit.transformer.norm_eps);
    out_ = std::make_unique<Linear>(child("proj"), std::vector{width, width}, out);
    const std::vector roles{LoraTarget::kQuery, LoraTarget::kKey, LoraTarget::kValue};
    for (size_t i = 0; i < in_.size(); ++i) in_[i].set_roles(in_.size() == 1 ? roles : std::vector{roles[i]});
    out_->set_roles({LoraTarget::kOutput});
  }

 private:
  at::Tensor forward(const Activation& x, const BlockPass& pass) const override {
    ops::Tensors qkv = project(x);
    if (qkv.size() == 1 && (angles_.defined() || pass.query_rows.defined())) qkv = qkv[0].chunk(3, 1);
    if (angles_.defined()) {
      const at::Tensor angles = pick_rows(angles_, pass.positions);
      qkv = {rotate(qkv[0], angles), rotate(qkv[1], angles), qkv[2]};
    }
    qkv[0] = pick_rows(qkv[0], pass.query_rows);
    const at::Tensor attended = attend(qkv, pass);
    return (*out_)(norm_ ? norm_->for_linear(attended) : attended);
  }

  ops::Tensors project(const Activation& x) const {
    if (in_.size() == 3) return {in_[0](x), in_[1](x), in_[2](x)};
    const at::Tensor bias =
        q_bias_ == nullptr
            ? in_[0].bias()
            : at::cat({q_bias_->tracked(), q_bias_->value().new_zeros(q_bias_->shape()), v_bias_->tracked()});
    return {in_[0].slice(x, in_[0].all_outputs(), bias)};
  }

  at::Tensor angles_;
  Parameter *q_bias_ = nullptr, *v_bias_ = nullptr;
  std::deque<Linear> in_;
  std::unique_ptr<LayerNorm> norm_;
  std::unique_ptr<Linear> out_;
};

class SwiGlu : public FeedForward {
 public:
  SwiGlu(const Scope& scope, const TransformerConfig& sizes, Init out)
      : Layer(scope),
        gate_(child("fc1_g"), {sizes.mlp_width, sizes.width}, kMatrix),
        value_(child("fc1_x"), {sizes.mlp_width, sizes.width}, kMatrix),
        norm_(child("norm"), sizes.mlp_width, sizes.norm_eps),
        out_(child("fc2"), {sizes.width, sizes.mlp_width}, out) {
    for (Linear* layer : {&gate_, &value_, &out_}) layer->set_roles({LoraTarget::kMlp});
  }

 private:
  at::Tensor forward(const Activation& x, const ops::Mask& mask) const override {
    const at::Tensor gate = gate_(x);
    return out_(norm_.for_linear(drop(swiglu(gate, value_(x)), mask)));
  }

  Linear gate_, value_;
  LayerNorm norm_;
  Linear out_;
};

// x += norm(attention(x)), and then x += norm(mlp(x)).
class PostNormBlock : public Block {
 public:
  PostNormBlock(const Scope& scope, const TransformerConfig& sizes, const Branches& branches)
      : Block(scope),
        attention_(branches.attention(child("attn"))),
        norm_1_(child("norm1"), sizes.width, sizes.norm_eps),
        mlp_(branches.mlp(child("mlp"))),
        norm_2_(child("norm2"), sizes.width, sizes.norm_eps) {}

 private:
  Stream forward(Stream stream, const BlockPass& pass) const override {
    using Site = Dropout::Site;
    const auto finished = [&](const at::Tensor& y, const LayerNorm& norm, Site site) {
      return pass.drop_path(norm(pass.drop_values(y, site)), site);
    };
    at::Tensor x = stream.sum();
    x = pick_rows(x, pass.query_rows).add(finished((*attention_)(x, pass), norm_1_, Site::kAttentionBranch));
    return {x, finished((*mlp_)(x, pass.mask(Site::kActivation)), norm_2_, Site::kMlpBranch)};
  }

  std::unique_ptr<TokenMixer> attention_;
  LayerNorm norm_1_;
  std::unique_ptr<FeedForward> mlp_;
  LayerNorm norm_2_;
};

}  // namespace

MakeBlock eva_blocks(const EvaConfig& config, Size grid, c10::Device device) {
  const at::Tensor angles = config.rope ? rope_angles(config, grid, device) : at::Tensor();
  return [config, angles](const Scope& scope, int64_t index) -> std::unique_ptr<Block> {
    const TransformerConfig& sizes = config.vit.transformer;
    const Init out = Init::normal(kMatrix.value / std::sqrt(2 * (index + 1)));  // Deeper blocks add less.
    Branches branches = usual_branches(sizes, {kMatrix, out, kMatrix, out}, Library::kTimm);
    branches.attention = [&](const Scope& place) { return std::make_unique<EvaAttention>(place, config, angles, out); };
    if (config.swiglu) branches.mlp = [&](const Scope& place) { return std::make_unique<SwiGlu>(place, sizes, out); };
    if (config.post_norm) return std::make_unique<PostNormBlock>(scope, sizes, branches);
    return std::make_unique<PreNormBlock>(scope, sizes, branches, Library::kTimm);
  };
}

}  // namespace diptych
