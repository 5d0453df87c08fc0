#pragma once

#include <utility>

#include "nn/store.h"

namespace diptych {

// A store's buffers as the last whole step left them, so that a step that is given up leaves no trace there.
class SettledBuffers {
 public:
  explicit SettledBuffers(const ParameterStore& store) : live_(store.buffers()) {
    for (const auto& [name, buffer] : live_) settled_[name] = buffer.clone();
  }

  void begin_step() { is_in_step_ = true; }

  void end_step() {
    is_in_step_ = false;
    for (const auto& [name, buffer] : live_) settled_[name].copy_(buffer);
  }

  void undo_step() {
    if (!std::exchange(is_in_step_, false)) return;
    for (const auto& [name, buffer] : live_) buffer.copy_(settled_[name]);
  }

 private:
  StateDict live_;
  StateDict settled_;
  bool is_in_step_ = false;
};

}  // namespace diptych
