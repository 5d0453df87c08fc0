#include "models/vit/weight_names.h"

#include <ATen/ops/cat.h>

#include <cmath>
#include <ranges>
#include <span>

#include "base/strings.h"

namespace diptych {
namespace {

// Applied in order, to any part of a name.
constexpr std::array<std::pair<std::string_view, std::string_view>, 17> kFromTransformers{{
    {"text_model.head", "text_projection"},
    {"text_model.embeddings.token_embedding", "token_embedding"},
    {"text_model.embeddings.position_embedding.weight", "positional_embedding"},
    {"text_model.encoder.layers", "transformer.resblocks"},
    {"text_model.final_layer_norm", "ln_final"},
    {"vision_model.embeddings.class_embedding", "visual.class_embedding"},
    {"vision_model.embeddings.patch_embedding", "visual.conv1"},
    {"vision_model.embeddings.position_embedding.weight", "visual.positional_embedding"},
    {"vision_model.pre_layrnorm", "visual.ln_pre"},
    {"vision_model.encoder.layers", "visual.transformer.resblocks"},
    {"vision_model.post_layernorm", "visual.ln_post"},
    {"layer_norm1", "ln_1"},
    {"layer_norm2", "ln_2"},
    {"self_attn", "attn"},
    {"mlp.fc1", "mlp.c_fc"},
    {"mlp.fc2", "mlp.c_proj"},
    {"visual_projection.weight", "visual.proj"},
}};

// A SiglipModel's image tower takes timm's names.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kFromSiglipVision{{
    {"vision_model.", "visual.trunk."},
    {"embeddings.patch_embedding", "patch_embed.proj"},
    {"embeddings.position_embedding.weight", "pos_embed"},
    {"encoder.layers", "blocks"},
    {"layer_norm", "norm"},
    {"self_attn", "attn"},
    {"post_layernorm", "norm"},
    {"head.probe", "attn_pool.latent"},
    {"head.layernorm", "attn_pool.norm"},
    {"head.attention.in_proj_", "attn_pool.qkv."},
    {"head.attention.", "attn_pool."},
    {"head.", "attn_pool."},
    {"out_proj", "proj"},
}};

// To timm's names, but for q, k and v, which are still to be joined.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kFromTransformersVit{{
    {"embeddings.cls_token", "cls_token"},
    {"embeddings.position_embeddings", "pos_embed"},
    {"embeddings.patch_embeddings.projection", "patch_embed.proj"},
    {"encoder.layer.", "blocks."},
    {"attention.attention.query", "attn.q_proj"},
    {"attention.attention.key", "attn.k_proj"},
    {"attention.attention.value", "attn.v_proj"},
    {"attention.output.dense", "attn.proj"},
    {"intermediate.dense", "mlp.fc1"},
    {"output.dense", "mlp.fc2"},
    {"layernorm_before", "norm1"},
    {"layernorm_after", "norm2"},
    {"layer_scale1.lambda1", "ls1.gamma"},
    {"layer_scale2.lambda1", "ls2.gamma"},
    {"layernorm.", "norm."},
    {"classifier.", "head."},
}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kTowerToTimm{{
    {"class_embedding", "cls_token"},
    {"positional_embedding", "pos_embed"},
    {"conv1", "patch_embed.proj"},
    {"ln_pre", "norm_pre"},
    {"ln_post", "norm"},
    {"transformer.resblocks", "blocks"},
    {"ln_1", "norm1"},
    {"ln_2", "norm2"},
    {"ls_1", "ls1"},
    {"ls_2", "ls2"},
    {"in_proj_", "qkv."},
    {"out_proj", "proj"},
    {"c_fc", "fc1"},
    {"c_proj", "fc2"},
}};

std::string renamed(std::string name, std::span<const std::pair<std::string_view, std::string_view>> table) {
  for (const auto& [from, to] : table) name = replace_all(name, from, to);
  return name;
}

// Undoes `renamed` and `join_projections`.
StateDict named_back(const StateDict& ours, std::span<const std::pair<std::string_view, std::string_view>> table,
                     std::string_view joined) {
  StateDict theirs;
  const auto add = [&](std::string name, const at::Tensor& tensor) {
    for (const auto& [to, from] : std::views::reverse(table)) name = replace_all(name, from, to);
    theirs[name] = tensor;
  };
  for (const auto& [name, tensor] : ours) {
    if (name.find(joined) == std::string::npos) {
      add(name, tensor);
      continue;
    }
    const std::vector<at::Tensor> parts = tensor.chunk(3);
    for (size_t i = 0; i < parts.size(); ++i) add(replace_all(name, joined, concat("qkv"[i], "_proj.")), parts[i]);
  }
  return theirs;
}

// Stacks `attn.{q,k,v}_proj.X` into `attn.<joined>X`. An incomplete set stays, for the strict check to name.
void join_projections(StateDict& state, std::string_view joined) {
  for (const auto& [name, q] : StateDict(state)) {
    const std::string k = replace_all(name, "q_proj.", "k_proj.");
    const std::string v = replace_all(name, "q_proj.", "v_proj.");
    if (k == name || !state.contains(k) || !state.contains(v)) continue;
    state[replace_all(name, "q_proj.", joined)] = at::cat({q, state[k], state[v]});
    for (const std::string& part : {name, k, v}) state.erase(part);
  }
}

StateDict from_transformers(const StateDict& theirs) {
  StateDict state;
  for (const auto& [their_name, tensor] : theirs) {
    const std::string name =
        renamed(their_name == "text_projection.weight" ? "text_projection" : their_name, kFromTransformers);
    state[name] = their_name.ends_with("_projection.weight") && tensor.dim() == 2 ? tensor.t() : tensor;
  }
  join_projections(state, "in_proj_");
  return state;
}

// A NaFlex model's patches go through a matrix and not a convolution, and its table is a square.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kToNaFlex{
    {{"trunk.patch_embed.", "trunk.embeds."}, {"trunk.pos_embed", "trunk.embeds.pos_embed"}}};

void to_naflex_names(StateDict& vision) {
  const auto projection = vision.find("visual.trunk.patch_embed.proj.weight");
  if (projection == vision.end() || projection->second.dim() != 2) return;
  for (const auto& [name, tensor] : std::exchange(vision, {})) {
    const bool is_table = name.ends_with("pos_embed") && tensor.dim() == 3;
    const int64_t side = is_table ? std::lround(std::sqrt(tensor.size(1))) : 0;
    vision[renamed(name, kToNaFlex)] =
        is_table && side * side == tensor.size(1) ? tensor.unflatten(1, {side, side}) : tensor;
  }
}

StateDict from_siglip(const StateDict& theirs) {
  StateDict vision, rest;
  for (const auto& [their_name, tensor] : theirs) {
    const std::string name = renamed(their_name, kFromSiglipVision);
    if (!their_name.starts_with("vision_model.")) {
      rest[their_name] = tensor;
    } else if (name.find("attn_pool.qkv.") != std::string::npos && tensor.dim() > 0) {
      vision[replace_all(name, "qkv", "q")] = tensor.slice(0, 0, tensor.size(0) / 3);
      vision[replace_all(name, "qkv", "kv")] = tensor.slice(0, tensor.size(0) / 3);
    } else {
      vision[name] = name.ends_with("pos_embed") ? tensor.unsqueeze(0) : tensor;
    }
  }
  join_projections(vision, "qkv.");
  to_naflex_names(vision);
  vision.merge(from_transformers(rest));
  return vision;
}

// The pooler of a bare ViTModel is not part of the classifier that Transformers builds on it. DINOv2's mask token
// serves only its own pretraining.
StateDict from_transformers_vit(const StateDict& theirs) {
  StateDict state;
  for (const auto& [their_name, tensor] : theirs) {
    const std::string name = their_name.substr(
        their_name.starts_with("vit.") || their_name.starts_with("dinov2.") ? their_name.find('.') + 1 : 0);
    if (!name.starts_with("pooler.") && name != "embeddings.mask_token")
      state[renamed(name, kFromTransformersVit)] = tensor;
  }
  join_projections(state, "qkv.");
  return state;
}

}  // namespace

void clip_model_to_open_clip_names(StateDict& weights) {
  if (weights.contains("vision_model.head.probe")) {
    weights = from_siglip(weights);
  } else if (weights.contains("text_model.embeddings.token_embedding.weight")) {
    weights = from_transformers(weights);
  }
}

void vit_to_timm_names(StateDict& weights) {
  if (weights.contains("visual.class_embedding")) {
    weights = tower_under_timm_names(weights_under(weights, "visual."), /*has_fc_norm=*/false);
  } else if (weights.contains("embeddings.cls_token") || weights.contains("vit.embeddings.cls_token") ||
             weights.contains("dinov2.embeddings.cls_token")) {
    weights = from_transformers_vit(weights);
  }
}

StateDict tower_under_timm_names(const StateDict& tower, bool has_fc_norm) {
  StateDict state;
  for (const auto& [name, tensor] : tower) {
    if (name == "proj") continue;
    const bool is_embedding = name.ends_with("_embedding") && tensor.dim() > 0;
    state[(has_fc_norm && name.starts_with("ln_post.") ? "fc_" : "") + renamed(name, kTowerToTimm)] =
        is_embedding ? tensor.reshape({1, -1, tensor.size(-1)}) : tensor;
  }
  // timm gives the patches a bias unless a norm follows.
  if (state.contains("cls_token") && !state.contains("norm_pre.weight"))
    state["patch_embed.proj.bias"] = state.at("cls_token").new_zeros(state.at("cls_token").numel());
  return state;
}

StateDict to_transformers(const StateDict& clip) {
  StateDict ours;
  for (const auto& [name, tensor] : clip) ours[name.substr(name.starts_with("text.") ? 5 : 0)] = tensor;
  const at::Tensor text_projection = ours.extract("text_projection").mapped();
  StateDict theirs = named_back(ours, kFromTransformers, "in_proj_");
  theirs["text_projection.weight"] = text_projection.t();
  theirs["visual_projection.weight"] = ours.at("visual.proj").t();
  return theirs;
}

StateDict to_transformers_siglip(const StateDict& clip) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kToSiglipVision{{
      {"embeds.pos_embed", "pos_embed"},
      {"embeds.proj", "patch_embed.proj"},
      {"patch_embed.proj", "embeddings.patch_embedding"},
      {"pos_embed", "embeddings.position_embedding.weight"},
      {"blocks", "encoder.layers"},
      {"attn_pool.latent", "head.probe"},
      {"attn_pool.norm.", "head.layernorm."},
      {"attn_pool.proj", "head.attention.out_proj"},
      {"attn_pool.q.", "head.attention.in_proj_"},
      {"attn_pool.", "head."},
      {".attn.proj", ".attn.out_proj"},
      {".attn.", ".self_attn."},
      {".norm", ".layer_norm"},
  }};
  StateDict vision = weights_under(clip, "visual.trunk."), text, theirs;
  for (const char* part : {"weight", "bias"}) {
    at::Tensor& query = vision.at(concat("attn_pool.q.", part));
    query = at::cat({query, vision.extract(concat("attn_pool.kv.", part)).mapped()});
  }
  for (const auto& [name, tensor] : named_back(vision, {}, "qkv.")) {
    const std::string own = name.starts_with("norm.") ? "post_layer" + name : renamed(name, kToSiglipVision);
    theirs["vision_model." + own] = name.ends_with("pos_embed") ? tensor.flatten(0, -2) : tensor;
  }
  for (const auto& [name, tensor] : clip) {
    if (name.starts_with("logit_")) theirs[name] = tensor.view(1);
    if (!name.starts_with("logit_") && !name.starts_with("visual."))
      text[name.substr(name.starts_with("text.") ? 5 : 0)] = tensor;
  }
  // Transformers' text tower always has a last layer, which may change nothing.
  const at::Tensor& gain = text.at("ln_final.weight");
  text.try_emplace("text_projection.weight", gain.new_ones(gain.sizes()).diag());
  text.try_emplace("text_projection.bias", gain.new_zeros(gain.sizes()));
  theirs.merge(named_back(text, kFromTransformers, "in_proj_"));
  return theirs;
}

StateDict to_transformers_vit(const StateDict& vit) {
  StateDict theirs;
  for (const auto& [name, tensor] : named_back(vit, kFromTransformersVit, "qkv."))
    theirs[name.starts_with("classifier.") ? name : "vit." + name] = tensor;
  return theirs;
}

}  // namespace diptych
