#include "train/tuning/adapters.h"

#include "base/log.h"
#include "nn/lora/adapter.h"

namespace diptych {
namespace {

bool is_factor(const Parameter& parameter) { return names_factor(parameter.name()); }

// Those of each block of `part` that has any.
std::vector<std::vector<Adapter*>> adapters_by_block(Module& part) {
  std::vector<std::vector<Adapter*>> blocks;
  for (Module* module : part.modules()) {
    if (!module->is_block()) continue;
    std::vector<Adapter*> adapters = module->modules<Adapter>();
    std::erase_if(adapters, [](const Adapter* adapter) { return adapter->roles.empty(); });
    if (!adapters.empty()) blocks.push_back(std::move(adapters));
  }
  return blocks;
}

void attach_to_part(Module& part, const LoraOptions& options) {
  const auto is_target = [&](LoraTarget role, const std::string& /*name*/) {
    return options.targets.empty() || options.targets.contains(role);
  };
  const auto blocks = adapters_by_block(part);
  for (const auto& block : std::span(blocks).last(std::min(std::ssize(blocks), options.blocks.value_or(INT64_MAX)))) {
    for (Adapter* adapter : block) {
      if (adapter->weight().requires_grad) adapter->attach(options, is_target);
    }
  }
}

void freeze_the_rest(const ParameterStore& store, const LoraRecord& record) {
  int64_t trained = 0, all = 0;
  for (Parameter* parameter : store.all()) {
    parameter->requires_grad = is_factor(*parameter) || std::ranges::count(record.trained, parameter->name()) > 0;
    (parameter->requires_grad ? trained : all) += parameter->size();
  }
  log::info("LoRA trains ", trained, " parameters, and leaves ", all, " as they are");
}

}  // namespace

LoraRecord start_lora(ParameterStore& store, const Towers& towers, LoraRecord record, const std::vector<fs::path>& base,
                      int64_t seed) {
  const LoraOptions& options = record.options;
  for (const auto& [tower, parts] : towers) {
    if (!options.towers.empty() && !options.towers.contains(tower)) continue;
    for (Module* part : parts) attach_to_part(*part, options);
  }
  StateDict factors;
  store.add_initial(factors, is_factor, seed);
  if (factors.empty()) fail_usage(as_flags(options), " chooses no matrix of this model that is not locked");
  store.replace(factors);
  freeze_the_rest(store, record);

  record.digest = digest_of_files(base);
  StateDict left = read_base_weights(record, base);
  for (const auto& [name, buffer] : store.buffers()) left.erase(without_wrappers(name));
  for (Parameter* parameter : store.all()) {
    const auto own = left.extract(without_wrappers(parameter->name()));
    parameter->is_in_base = own && !parameter->requires_grad &&
                            own.mapped().to(at::kFloat).flatten().equal(store.loaded_value(*parameter).cpu().flatten());
  }
  std::ranges::copy(std::views::keys(left), std::back_inserter(record.unused));
  return record;
}

void resume_lora(ParameterStore& store, const LoraRecord& record, const fs::path& checkpoint) {
  StateDict saved = saved_tensors(read_tensor_file(checkpoint, Verify::kAllButTensors).at("state_dict"));
  const StateDict factors = extract_factors(saved);
  const auto is_saved = [&](LoraTarget /*role*/, const std::string& name) {
    return factors.contains(concat(name, kLoraDown)) && factors.contains(concat(name, kLoraUp));
  };
  for (Adapter* adapter : store.model().modules<Adapter>()) adapter->attach(record.options, is_saved);
  store.replace(factors);
  freeze_the_rest(store, record);
  for (Parameter* parameter : store.all())
    parameter->is_in_base = !parameter->requires_grad && !saved.contains(parameter->name());
}

Snapshot without_adapters(const ParameterStore& store) {
  Snapshot weights = store.snapshot();
  for (const Parameter* parameter : store.trained()) {
    if (parameter->name().ends_with(kLoraUp)) ParameterStore::view(weights.values, *parameter).zero_();
  }
  return weights;
}

}  // namespace diptych
