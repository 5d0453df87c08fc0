#include "models/encoder.h"

#include <algorithm>
#include <cmath>

namespace diptych {

LayerGroups groups_around(const Module& encoder, const Transformer& transformer,
                          std::initializer_list<const Module*> with_last_block,
                          std::initializer_list<const Module*> after, Parameter* projection) {
  LayerGroups groups{encoder.parameters()};
  const auto move_to_last = [&](Parameter* parameter) {
    if (std::erase(groups.front(), parameter) > 0) groups.back().push_back(parameter);
  };
  const auto take = [&](const Module* module) {
    if (module != nullptr) std::ranges::for_each(module->parameters(), move_to_last);
  };
  for (const auto& block : transformer.blocks()) {
    groups.emplace_back();
    take(block.get());
  }
  std::ranges::for_each(with_last_block, take);
  groups.emplace_back();
  std::ranges::for_each(after, take);
  move_to_last(projection);
  return groups;
}

LayerGroups groups_of_blocks(const Module& encoder, const Module& stem, const std::vector<const Module*>& blocks) {
  std::vector<const Parameter*> ends{stem.parameters().back()};
  for (const Module* block : blocks) ends.push_back(block->parameters().back());
  LayerGroups groups(1);
  for (Parameter* parameter : encoder.parameters()) {
    groups.back().push_back(parameter);
    if (std::ranges::count(ends, parameter) > 0) groups.emplace_back();
  }
  return groups;
}

void decay_by_depth(LayerGroups groups, double decay) {
  std::erase_if(groups, [](const auto& group) { return group.empty(); });
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    for (Parameter* parameter : groups[i]) parameter->lr_scale = std::pow(decay, std::ssize(groups) - 1 - i);
  }
}

void decay_all_matrices(const Module& module) {
  for (Parameter* parameter : module.parameters()) {
    if (parameter->decay == WeightDecay::kExceptInTimm) parameter->decay = WeightDecay::kAlways;
  }
}

}  // namespace diptych
