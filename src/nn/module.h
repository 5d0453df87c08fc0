#pragma once

#include <list>
#include <variant>

#include "nn/activation.h"
#include "nn/parameter.h"

namespace diptych {

class Module;

// Where a module is made: its parent, and its name there. With a name that is empty or ends in `_`, its parameters are
// named and listed as if they were the parent's own.
struct Scope {
  Module& parent;
  std::string name;
};

// A part of a model, with named parameters and children. It joins its parent as it is constructed, so a module holds
// its children as members, in the order in which PyTorch lists them, and can be neither copied nor moved.
class Module {
 public:
  explicit Module(const Runtime& runtime) : runtime_(runtime) {}  // The root.
  explicit Module(const Scope& scope);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  const Runtime& runtime() const { return runtime_; }
  Scope child(std::string name) { return {*this, std::move(name)}; }
  Parameter& declare(const std::string& name, std::vector<int64_t> shape, Init init);

  // State that is loaded and saved with the parameters but not trained, such as BatchNorm's statistics. It is on the
  // device once the parameters have values, and is the module's to write to.
  const at::Tensor& declare_buffer(const std::string& name, at::Tensor initial);

  // With all descendants', in the order of PyTorch's `named_parameters`, by which optimizer states are numbered.
  std::vector<Parameter*> parameters() const;
  bool is_trained() const;  // Any of them.

  // This module and its descendants, as far as they are of that class.
  template <class Kind = Module>
  std::vector<Kind*> modules() {
    std::vector<Kind*> found;
    visit([&](Module& module) {
      if (auto* match = dynamic_cast<Kind*>(&module)) found.push_back(match);
    });
    return found;
  }

  // A block's parameters are contiguous in the flat buffers, and ranks may divide its matrices. So nothing outside the
  // block's own forward pass may use those.
  virtual bool is_block() const { return false; }

  // For a module that keeps something that it has made of its parameters and buffers, when those are replaced.
  virtual void forget_derived() {}

  // Has the descendants keep only each block's input for the backward pass, and compute the rest again there.
  void set_recompute(bool recompute);

  // Hooks run around each forward pass of this module, a recomputed one included.
  using Hook = std::function<void(const Module&)>;
  void before_forward(Hook hook) { before_.push_back(std::move(hook)); }
  void after_forward(Hook hook) { after_.push_back(std::move(hook)); }

  // This one runs as a backward pass comes to the module, perhaps more than once. Only for a block.
  void before_backward(Hook hook) { before_backward_.push_back(std::move(hook)); }
  bool has_hooks() const { return !before_.empty() || !after_.empty(); }

 protected:
  bool recomputes() const;  // In the pass that is running.

  template <class Forward>
  auto with_hooks(const Forward& forward) const {
    for (const Hook& hook : before_) hook(*this);
    auto result = forward();
    for (const Hook& hook : after_) hook(*this);
    if constexpr (requires { hook_backward(result); }) hook_backward(result);
    return result;
  }

 private:
  friend class ParameterStore;
  void visit(const std::function<void(Module&)>& visitor);
  void hook_backward(const at::Tensor& output) const;
  void hook_backward(const Stream& output) const;
  void list_own(std::vector<Parameter*>& list) const;
  void list_descendants(std::vector<Parameter*>& list) const;

  Runtime runtime_;
  std::string prefix_;
  bool is_inlined_ = false;
  bool recompute_ = false;
  std::vector<std::variant<std::unique_ptr<Parameter>, Module*>> members_;
  std::list<std::pair<std::string, at::Tensor>> buffers_;
  std::vector<Hook> before_, after_, before_backward_;
};

// A module that is called like a function. It is its `forward`: autograd makes the backward pass.
template <class Signature>
class Layer;

template <class Result, class... Arguments>
class Layer<Result(Arguments...)> : public Module {
 public:
  explicit Layer(const Scope& scope) : Module(scope) {}

  Result operator()(Arguments... arguments) const {
    const auto own = [this](Arguments... given) {
      return with_hooks([&] { return forward(std::forward<Arguments>(given)...); });
    };
    return around_ ? around_(own, std::forward<Arguments>(arguments)...) : own(std::forward<Arguments>(arguments)...);
  }

  // This hook is called in the place of the layer, and may call it, with any arguments.
  using Forward = std::function<Result(Arguments...)>;
  void around_forward(std::function<Result(const Forward&, Arguments...)> hook) { around_ = std::move(hook); }

 private:
  virtual Result forward(Arguments... arguments) const = 0;

  std::function<Result(const Forward&, Arguments...)> around_;
};

// A child that a config may leave out.
template <class Child, class... Arguments>
std::unique_ptr<Child> make_if(bool is_wanted, Arguments&&... arguments) {
  return is_wanted ? std::make_unique<Child>(std::forward<Arguments>(arguments)...) : nullptr;
}

}  // namespace diptych
