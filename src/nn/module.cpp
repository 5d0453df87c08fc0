#include "nn/module.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "ops/autograd.h"

namespace diptych {

Module::Module(const Scope& scope)
    : runtime_(scope.parent.runtime_), is_inlined_(scope.name.empty() || scope.name.ends_with('_')) {
  prefix_ = scope.parent.prefix_ + scope.name + (is_inlined_ ? "" : ".");
  scope.parent.members_.emplace_back(this);
}

Parameter& Module::declare(const std::string& name, std::vector<int64_t> shape, Init init) {
  return *std::get<0>(members_.emplace_back(std::make_unique<Parameter>(prefix_ + name, std::move(shape), init)));
}

const at::Tensor& Module::declare_buffer(const std::string& name, at::Tensor initial) {
  return buffers_.emplace_back(prefix_ + name, std::move(initial)).second;
}

std::vector<Parameter*> Module::parameters() const {
  std::vector<Parameter*> list;
  list_own(list);
  list_descendants(list);
  return list;
}

void Module::list_own(std::vector<Parameter*>& list) const {
  for (const auto& member : members_) {
    if (const auto* parameter = std::get_if<0>(&member)) {
      list.push_back(parameter->get());
    } else if (std::get<Module*>(member)->is_inlined_) {
      std::get<Module*>(member)->list_own(list);
    }
  }
}

void Module::list_descendants(std::vector<Parameter*>& list) const {
  for (const auto& member : members_) {
    if (const auto* child = std::get_if<Module*>(&member)) {
      if (!(*child)->is_inlined_) (*child)->list_own(list);
      (*child)->list_descendants(list);
    }
  }
}

void Module::visit(const std::function<void(Module&)>& visitor) {
  visitor(*this);
  for (const auto& member : members_) {
    if (const auto* child = std::get_if<Module*>(&member)) (*child)->visit(visitor);
  }
}

void Module::hook_backward(const at::Tensor& output) const {
  for (const Hook& hook : before_backward_) ops::before_backward(output, [this, hook] { hook(*this); });
}

void Module::hook_backward(const Stream& output) const {
  hook_backward(output.residual);
  hook_backward(output.branch);
}

bool Module::is_trained() const { return std::ranges::any_of(parameters(), &Parameter::is_trained); }

void Module::set_recompute(bool recompute) {
  visit([recompute](Module& module) { module.recompute_ = recompute; });
}

bool Module::recomputes() const { return recompute_ && at::GradMode::is_enabled(); }

}  // namespace diptych
