#include "models/weights.h"

#include <ATen/ops/cat.h>

#include "device/transfer.h"
#include "formats/tensor_file.h"

namespace diptych {
namespace {

// Applied in order, to any part of a name.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kFromTransformers{{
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

void add_tensors(const fs::path& file, StateDict& state) {
  const Value content = read_tensor_file(file);
  const Value* inner = content.find("state_dict");
  const Value& tensors = inner != nullptr ? *inner : content;
  if (!tensors.is<Value::Dict>()) fail(file.string(), " holds no state_dict");
  for (const auto& [key, value] : tensors.as<Value::Dict>()) {
    if (!key.is<std::string>() || !value.is<HostTensor>()) {
      fail(file.string(), " holds no state_dict: not all of its entries are named tensors");
    }
    std::string_view name = key.as<std::string>();
    while (name.starts_with("module.") || name.starts_with("_orig_mod.") || name.starts_with("text.")) {
      name.remove_prefix(name.find('.') + 1);
    }
    // Buffers that some writers save, and that follow from the config.
    if (name.ends_with("position_ids") || name == "attn_mask") continue;
    if (!state.emplace(name, to_tensor(value.as<HostTensor>())).second) fail(file.string(), " holds ", name, " twice");
  }
}

// Stacks `attn.{q,k,v}_proj.X` into `attn.in_proj_X`. An incomplete set stays, for the strict check to name.
void join_projections(StateDict& state) {
  for (const auto& [name, q] : StateDict(state)) {
    const std::string k = replace_all(name, "q_proj.", "k_proj.");
    const std::string v = replace_all(name, "q_proj.", "v_proj.");
    if (k == name || !state.contains(k) || !state.contains(v)) continue;
    state[replace_all(name, "q_proj.", "in_proj_")] = at::cat({q, state[k], state[v]});
    for (const std::string& part : {name, k, v}) state.erase(part);
  }
}

StateDict from_transformers(const StateDict& theirs) {
  StateDict state;
  for (const auto& [their_name, tensor] : theirs) {
    std::string name = their_name == "text_projection.weight" ? "text_projection" : their_name;
    for (const auto& [from, to] : kFromTransformers) name = replace_all(name, from, to);
    state[name] = their_name.ends_with("_projection.weight") && tensor.dim() == 2 ? tensor.t() : tensor;
  }
  join_projections(state);
  return state;
}

}  // namespace

StateDict read_clip_weights(const std::vector<fs::path>& files) {
  StateDict state;
  for (const fs::path& file : files) add_tensors(file, state);
  return state.contains("text_model.embeddings.token_embedding.weight") ? from_transformers(state) : state;
}

}  // namespace diptych
