#include "models/architecture.h"

#include <nlohmann/json.hpp>

namespace diptych {

bool Architecture::is_same(const Architecture& other) const { return describe() == other.describe(); }

Architecture::Pointer Architecture::changed(const EncoderChanges& changes, std::set<std::string>& /*new_parts*/) const {
  const bool asks = changes.force_quick_gelu || changes.pre_logits.value_or(0) > 0 || changes.init != WeightInit::kTimm;
  return asks ? nullptr : shared_from_this();
}

StateDict weights_under(const StateDict& state, const std::string& prefix) {
  StateDict part;
  for (const auto& [name, tensor] : state) {
    if (name.starts_with(prefix)) part[name.substr(prefix.size())] = tensor;
  }
  return part;
}

}  // namespace diptych
