#pragma once

#include "nn/store.h"

namespace diptych::testing {

// A root for parameters and layers that a test declares itself, with its store.
class BareModel : public Module {
 public:
  explicit BareModel(const Runtime& runtime = {}) : Module(runtime) {}

  ParameterStore store{*this};
};

}  // namespace diptych::testing
