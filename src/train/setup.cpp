#include "train/setup.h"

#include <fnmatch.h>

#include "base/log.h"
#include "pretrained/origin.h"
#include "train/checkpoints/checkpoint.h"

namespace diptych {

void Setup::adapt(ParameterStore& store, const Towers& towers, LoraRecord start) {
  if (options_.lora.rank == 0 || !source_) return;
  if (checkpoint_) lora_ = read_training_state(checkpoint_->path).settings.lora;
  if (checkpoint_ && lora_) {
    if (!options_.model.lora_base.empty()) lora_->base = address_of_base(options_.model);
    in_context("cannot resume " + checkpoint_->path.string(), [&] { resume_lora(store, *lora_, checkpoint_->path); });
    return;
  }
  if (!has_weights_)
    fail_usage("--lora-rank adapts trained weights, and ", model_name_, " has none. Name them with --pretrained.");
  start.options = options_.lora;
  lora_ = start_lora(store, towers, std::move(start), own_files_, options_.seed);
}

void Setup::prepare(Module& model) const {
  model.set_recompute(options_.grad_checkpointing);
  if (options_.sync_statistics) sync_statistics(model, group_);
  for (const std::string& pattern : options_.tuning.wd_exclude) {
    std::vector<Parameter*> matches = model.parameters();
    std::erase_if(matches, [&](const Parameter* one) {
      return fnmatch(pattern.c_str(), one->name().c_str(), FNM_NOESCAPE) != 0;
    });
    if (matches.empty()) log::warning("--wd-exclude '", pattern, "' matches no parameter of ", model_name_);
    for (Parameter* parameter : matches) parameter->decay = WeightDecay::kNever;
  }
}

}  // namespace diptych
