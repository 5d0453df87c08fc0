#pragma once

#include <string>
#include <vector>

#include "formats/value.h"

namespace diptych {

// Finds a model's weights among whatever else a training script has saved.

using NamedTensors = std::vector<std::pair<std::string, HostTensor>>;

// The tensors of `content`, or of the state dict in it. Fails if there is none, or if it is unclear which is meant.
NamedTensors find_state_dict(const Value& content);

// Whether the weights were saved as a module, with a part whose class is called `name`.
bool has_module_of_class(const Value& content, std::string_view name);

// Removes what wrappers have put before all the names, such as `module.` or `model.clip.`.
void remove_shared_prefix(NamedTensors& tensors);

}  // namespace diptych
