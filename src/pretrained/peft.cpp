#include "pretrained/peft.h"

namespace diptych {
namespace {

// PEFT goes by the modules' names, which in Transformers 5 are not those of a ViT's files.
std::string module_of(std::string weight) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kModules{
      {{"vit.encoder.layer.", "vit.layers."},
       {"attention.query", "q_proj"},
       {"attention.key", "k_proj"},
       {"attention.value", "v_proj"},
       {"attention.output.dense", "attention.o_proj"},
       {"intermediate.dense", "mlp.fc1"},
       {"output.dense", "mlp.fc2"}}};
  for (const auto& [from, to] : kModules) weight = replace_all(weight, from, to);
  return weight.substr(0, weight.rfind('.'));
}

}  // namespace

// Transformers' name for a matrix, or for a third of one, is that of the view that starts where it does.
PeftAdapter as_peft_adapter(const fs::path& checkpoint, const StateDict& model, StateDict (*renamed)(const StateDict&),
                            double share) {
  const Value content = read_tensor_file(checkpoint, Verify::kAllButTensors);
  const std::optional<LoraRecord> record = lora_record_in(content);
  if (!record) fail_usage("--format peft is for a run with --lora-rank, and ", checkpoint.string(), " has no adapters");
  StateDict own = saved_tensors(content);
  const StateDict factors = extract_factors(own), theirs = renamed(model);
  std::map<const void*, std::string> names;
  for (const auto& [name, view] : theirs) names[view.const_data_ptr()] = name;

  constexpr std::string_view kPrefix = "base_model.model.", kHead = "classifier";
  PeftAdapter adapter;
  Strings modules;
  for (const auto& [matrix, down, up, first] : pair_factors(factors)) {
    const std::string& name = names.at(model.at(matrix)[first].const_data_ptr());
    const std::string& module = modules.emplace_back(module_of(name));
    adapter.weights[concat(kPrefix, module, ".lora_A.weight")] = down;
    adapter.weights[concat(kPrefix, module, ".lora_B.weight")] = up.mul(share);
  }
  for (const auto& [name, tensor] : own) {
    const auto found = names.find(model.at(name).const_data_ptr());
    if (found == names.end() || !found->second.starts_with(kHead))
      fail("a PEFT adapter cannot hold ", name,
           ", in which the model differs from its base. Use --format transformers.");
    adapter.weights[concat(kPrefix, found->second)] = tensor;
  }
  const LoraOptions& options = record->options;
  adapter.config = {{"peft_type", "LORA"},
                    {"r", options.rank},
                    {"lora_alpha", options.scale() * static_cast<double>(options.rank)},
                    {"lora_dropout", options.dropout},
                    {"bias", "none"},
                    {"target_modules", modules},
                    {"modules_to_save", own.empty() ? Json() : Json::array({kHead})},
                    {"inference_mode", true}};
  return adapter;
}

}  // namespace diptych
