#include "pretrained/weights.h"

#include "device/transfer.h"
#include "formats/saved_weights.h"
#include "io/digest.h"
#include "models/families.h"
#include "pretrained/lora.h"

namespace diptych {
namespace {

// Buffers that some writers save, and that follow from the config. The last three are OpenAI's.
bool follows_from_config(const std::string& name) {
  return name.ends_with("position_ids") || name.ends_with("embed_positions.weights") || name.ends_with("attn_mask") ||
         name == "input_resolution" || name == "context_length" || name == "vocab_size";
}

StateDict as_state(const NamedTensors& tensors, const fs::path& file) {
  StateDict state;
  for (const auto& [saved_name, tensor] : tensors) {
    const std::string name = without_wrappers(saved_name);
    if (!follows_from_config(name) && !state.emplace(name, to_tensor(tensor)).second)
      fail(file.string(), " holds ", name, " twice");
  }
  return state;
}

StateDict with_base(StateDict own, const LoraRecord& record, const std::vector<fs::path>& files, bool merges) {
  if (files.size() == 1) fail("it holds only LoRA adapters. Merge them with `diptych export` first.");
  const StateDict factors = extract_factors(own);
  own.merge(read_base_weights(record, std::span(files).subspan(1)));
  if (merges) merge_factors(own, factors, record.options.scale());
  return own;
}

}  // namespace

// torch.compile and activation checkpointing may wrap any part, and open_clip's custom text tower has a prefix.
std::string without_wrappers(std::string name) {
  for (const char* wrapper : {"._orig_mod.", "._checkpoint_wrapped_module."}) name = replace_all(name, wrapper, ".");
  while (name.starts_with("module.") || name.starts_with("_orig_mod.") || name.starts_with("text."))
    name.erase(0, name.find('.') + 1);
  return name;
}

StateDict read_tensors(const std::vector<fs::path>& files, WeightReading reading) {
  NamedTensors tensors;
  for (const fs::path& file : files) {
    const Value content = read_tensor_file(file, reading.verify);
    const bool takes_latest = reading.goes_on_training && content.find("diptych") != nullptr;
    const std::optional<LoraRecord> lora = in_context(file.string(), [&] {
      std::ranges::move(find_state_dict(takes_latest ? content.at("state_dict") : content),
                        std::back_inserter(tensors));
      return lora_record_in(content);
    });
    if (!lora) continue;
    return in_context(file.string(),
                      [&] { return with_base(as_state(tensors, file), *lora, files, !reading.goes_on_training); });
  }
  remove_shared_prefix(tensors);
  return files.empty() ? StateDict() : as_state(tensors, files[0]);
}

StateDict read_clip_weights(const std::vector<fs::path>& files, WeightReading reading) {
  StateDict state = read_tensors(files, reading);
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

StateDict read_classifier_weights(const std::vector<fs::path>& files, WeightReading reading) {
  StateDict state = read_clip_weights(files, reading);
  for (const Family* family : families()) {
    if (family->to_timm_names != nullptr) family->to_timm_names(state);
  }
  return state;
}

StateDict saved_tensors(const Value& content) {
  StateDict state;
  for (const auto& [name, tensor] : find_state_dict(content)) state[name] = to_tensor(tensor);
  return state;
}

std::string fingerprint_of(const std::vector<fs::path>& files) {
  constexpr int64_t kValues = 256;
  const StateDict state = read_tensors(files, {Verify::kAllButTensors});
  Sha256 hash;
  for (const auto& [name, tensor] : state) hash.add(name).add(to_host(tensor.flatten().slice(0, 0, kValues)).bytes);
  return hash.finish();
}

}  // namespace diptych
