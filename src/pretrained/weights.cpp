#include "pretrained/weights.h"

#include "device/transfer.h"
#include "formats/saved_weights.h"
#include "io/digest.h"
#include "models/families.h"

namespace diptych {
namespace {

// torch.compile and activation checkpointing may wrap any part, and open_clip's custom text tower has a prefix.
std::string without_wrappers(std::string name) {
  for (const char* wrapper : {"._orig_mod.", "._checkpoint_wrapped_module."}) name = replace_all(name, wrapper, ".");
  while (name.starts_with("module.") || name.starts_with("_orig_mod.") || name.starts_with("text."))
    name.erase(0, name.find('.') + 1);
  return name;
}

// Buffers that some writers save, and that follow from the config. The last three are OpenAI's.
bool follows_from_config(const std::string& name) {
  return name.ends_with("position_ids") || name.ends_with("embed_positions.weights") || name.ends_with("attn_mask") ||
         name == "input_resolution" || name == "context_length" || name == "vocab_size";
}

}  // namespace

StateDict read_tensors(const std::vector<fs::path>& files, Verify verify) {
  NamedTensors tensors;
  for (const fs::path& file : files) {
    const Value content = read_tensor_file(file, verify);
    std::ranges::move(in_context(file.string(), [&] { return find_state_dict(content); }), std::back_inserter(tensors));
  }
  remove_shared_prefix(tensors);
  StateDict state;
  for (const auto& [saved_name, tensor] : tensors) {
    const std::string name = without_wrappers(saved_name);
    if (!follows_from_config(name) && !state.emplace(name, to_tensor(tensor)).second)
      fail(files[0].string(), " holds ", name, " twice");
  }
  return state;
}

StateDict read_clip_weights(const std::vector<fs::path>& files, Verify verify) {
  StateDict state = read_tensors(files, verify);
  // A BatchNorm that open_clip has frozen does not save its count.
  for (const auto& [name, tensor] : StateDict(state)) {
    if (name.ends_with(".running_var"))
      state.try_emplace(replace_all(name, "running_var", "num_batches_tracked"), tensor.new_zeros({}, at::kLong));
  }
  for (const Family* family : families()) {
    if (family->to_open_clip_names != nullptr) family->to_open_clip_names(state);
  }
  return state;
}

StateDict read_classifier_weights(const std::vector<fs::path>& files, Verify verify) {
  StateDict state = read_clip_weights(files, verify);
  for (const Family* family : families()) {
    if (family->to_timm_names != nullptr) family->to_timm_names(state);
  }
  return state;
}

std::string fingerprint_of(const std::vector<fs::path>& files) {
  constexpr int64_t kValues = 256;
  const StateDict state = read_tensors(files, Verify::kAllButTensors);
  Sha256 hash;
  for (const auto& [name, tensor] : state) hash.add(name).add(to_host(tensor.flatten().slice(0, 0, kValues)).bytes);
  return hash.finish();
}

}  // namespace diptych
