#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/log.h"
#include "device/transfer.h"
#include "ops/adamw.h"
#include "ops/sgd.h"
#include "optim/lamb.h"
#include "optim/muon.h"
#include "optim/saved_rule.h"

namespace diptych {
namespace {

bool decays(const Parameter& parameter, const UpdateRule& rule) {
  if (is_timms(rule.method)) return parameter.decay == WeightDecay::kAlways && rule.weight_decay != 0;
  return parameter.decay != WeightDecay::kNever;
}

int64_t read_step(const Value& step) {
  return step.is<HostTensor>() ? to_tensor(step.as<HostTensor>()).item<int64_t>() : static_cast<int64_t>(step.number());
}

}  // namespace

Optimizer::Optimizer(ParameterStore& store, const UpdateRule& options)
    : store_(store),
      groups_{ParameterGroup{.options = options}, ParameterGroup{.options = options}},
      moments_(make_moments()),
      steps_(store.flat_values().new_zeros({}, at::kLong)) {
  groups_[0].options.weight_decay = 0;
  const auto group_of = [&](const Parameter* parameter) -> auto& {
    return groups_[decays(*parameter, options) ? 1 : 0];
  };
  std::vector<Parameter*> parameters = store.trained();
  for (Parameter* parameter : parameters) group_of(parameter).parameters.push_back(parameter);
  std::ranges::sort(parameters, {}, [](const Parameter* parameter) { return parameter->extent().begin; });
  for (const Parameter* parameter : parameters) {
    ParameterGroup& group = group_of(parameter);
    const Extent extent = parameter->extent();
    if (extent.size() == 0 || takes_muon(*parameter)) continue;
    if (!group.stretches.empty() && group.stretches.back().end == extent.begin &&
        group.stretches.back().lr_scale == parameter->lr_scale) {
      group.stretches.back().end = extent.end;
    } else {
      group.stretches.push_back({extent, parameter->lr_scale});
    }
  }
}

// As in PyTorch's state.
std::vector<const char*> Optimizer::moment_names() const {
  if (groups_[1].options.method != Method::kSgd) return {"exp_avg", "exp_avg_sq"};
  if (groups_[0].options.momentum == 0 && groups_[1].options.momentum == 0) return {};
  return {"momentum_buffer"};
}

bool Optimizer::takes_muon(const Parameter& parameter) const {
  return groups_[1].options.method == Method::kMuon && suits_muon(parameter);
}

std::vector<const char*> Optimizer::moment_names(const Parameter& parameter) const {
  return takes_muon(parameter) ? std::vector{"momentum_buffer"} : moment_names();
}

// timm counts them for each group.
bool Optimizer::counts_steps_by_tensor() const {
  return groups_[1].options.method != Method::kSgd && groups_[1].options.method != Method::kTimmLamb;
}

// timm leaves an empty group out.
std::span<const Optimizer::ParameterGroup> Optimizer::saved_groups() const {
  return std::span(groups_).first(is_timms(groups_[1].options.method) && groups_[1].parameters.empty() ? 1 : 2);
}

Moments Optimizer::make_moments() const {
  const c10::Device device = store_.flat_values().device();
  const bool on_host = groups_[1].options.moments_on_host && !device.is_cpu();
  return {std::ssize(moment_names()), store_.flat_values().size(0), device,
          on_host ? std::optional(Moments::kPiece) : std::nullopt};
}

void Optimizer::step(double lr, const at::Tensor& grad_scale) {
  const Moments::Tensors flats{store_.flat_values(), store_.flat_grads(), store_.flat_rounded()};
  for (ParameterGroup& group : groups_) {
    group.options.lr = lr;
    update(group, flats, grad_scale);
    for (const Parameter* parameter : group.parameters) {
      if (takes_muon(*parameter) && parameter->extent().size() > 0)
        step_with_muon(*parameter, group.options, flats, grad_scale);
    }
  }
  if (is_lamb(groups_[1].options.method)) follow_directions(flats, grad_scale);
  steps_.add_(grad_scale.isfinite().to(at::kLong));
}

// `flats` are this rank's weights, gradients and rounded weights.
void Optimizer::update(const ParameterGroup& group, const Moments::Tensors& flats, const at::Tensor& grad_scale) {
  const UpdateRule& rule = group.options;
  ops::AdamWSettings adam{rule.lr,
                          rule.beta1,
                          rule.beta2,
                          rule.eps,
                          rule.weight_decay,
                          steps_.add(1),
                          grad_scale,
                          /*decoupled=*/rule.method != Method::kAdam};
  const auto work = [&](const Moments::Tensors& parts, const Moments::Tensors& moments) {
    const at::Tensor &weight = parts[0], &grad = parts[1], &rounded = parts[2];
    if (rule.method == Method::kSgd) {
      ops::sgd({weight, grad, moments.empty() ? at::Tensor() : moments[0], rounded},
               {adam.lr, rule.momentum, rule.weight_decay, grad_scale});
    } else if (is_lamb(rule.method) && &group == &groups_[1]) {
      ops::lamb_direction({weight, grad, moments[0], moments[1]}, adam);
    } else {
      ops::adamw({weight, grad, moments[0], moments[1], rounded}, adam);
    }
  };
  for (const Stretch& stretch : group.stretches) {
    adam.lr = rule.lr * stretch.lr_scale;
    moments_.update(stretch.begin, stretch.end, flats, work);
  }
}

// Plain SGD along the direction decays the weights as AdamW would. Without a finite scale the direction is of no use,
// and the momentum stays.
void Optimizer::step_with_muon(const Parameter& parameter, const UpdateRule& rule, const Moments::Tensors& flats,
                               const at::Tensor& grad_scale) {
  const int64_t begin = parameter.extent().begin;
  const Moments::Tensors parts = slices(flats, begin, begin + parameter.size());
  const at::Tensor momentum = moments_.settled()[0].narrow(0, begin, parameter.size()),
                   is_taken = grad_scale.isfinite();
  momentum.copy_(momentum.lerp(parts[1].mul(grad_scale), 1 - rule.momentum).where(is_taken, momentum));
  const at::Tensor direction =
      muon_direction(momentum.view({parameter.shape()[0], -1}), rule.eps, store_.runtime().compute_type());
  ops::sgd(
      {.weight = parts[0], .grad = direction.flatten(), .rounded = parts[2]},
      {.lr = rule.lr * parameter.lr_scale, .weight_decay = rule.weight_decay, .grad_scale = grad_scale.mul(0).add_(1)});
}

// The second half of LAMB's step, when the directions are in the place of the gradients.
void Optimizer::follow_directions(const Moments::Tensors& flats, const at::Tensor& grad_scale) {
  const std::vector<Parameter*>& parameters = groups_[1].parameters;
  if (parameters.empty()) return;
  const at::Tensor ratios = trust_ratios(parameters, store_).masked_fill_(grad_scale.isfinite().logical_not(), NAN);
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    const auto [begin, end] = parameters[i]->extent();
    if (begin >= end) continue;
    const Moments::Tensors parts = slices(flats, begin, end);
    ops::sgd({.weight = parts[0], .grad = parts[1], .rounded = parts[2]},
             {.lr = lr() * parameters[i]->lr_scale, .grad_scale = ratios[i]});
  }
}

Value::Dict Optimizer::state_of(const Parameter& parameter, const Moments::Tensors& moments) const {
  Value::Dict entry;
  if (groups_[1].options.method == Method::kMuon) entry.emplace_back("use_muon", takes_muon(parameter));
  const std::vector<const char*> names = moment_names(parameter);
  for (size_t i = 0; i < names.size(); ++i)
    entry.push_back({std::string(names[i]), store_.to_save(moments[i], parameter)});
  return entry;
}

Value Optimizer::state(bool snapshot) {
  Moments::Tensors wholes = moments_.settled();
  for (size_t i = 0; snapshot && i < wholes.size(); ++i) wholes[i] = copy_to_host(wholes[i], snapshots_[i]);
  Value::Dict shared;  // What every tensor's entry starts with.
  if (counts_steps_by_tensor()) shared.push_back({"step", to_host(steps_.to(at::kFloat))});
  Value::Dict entries;
  Value::List groups;
  int64_t index = 0;
  for (const ParameterGroup& group : saved_groups()) {
    Value::List indices;
    for (const Parameter* parameter : group.parameters) {
      indices.items.emplace_back(index++);
      Value::Dict entry = shared;
      std::ranges::move(state_of(*parameter, wholes), std::back_inserter(entry));
      if (!entry.empty()) entries.push_back({indices.items.back(), std::move(entry)});
    }
    groups.items.push_back(describe_group(group.options, /*is_adapted=*/&group == &groups_[1], steps_.item<int64_t>(),
                                          std::move(indices)));
  }
  return Value::Dict{{"state", std::move(entries)}, {"param_groups", std::move(groups)}};
}

void Optimizer::restore(const Value& state) {
  std::map<int64_t, const Value*> moments;
  for (const auto& [index, saved] : state.at("state").as<Value::Dict>()) moments[index.as<int64_t>()] = &saved;
  const std::vector<Value>& saved = state.at("param_groups").as<Value::List>().items;
  restore_settings(saved);

  std::set<int64_t> steps;
  for (size_t g = 0; g < saved.size(); ++g) {
    const std::vector<Parameter*>& parameters = groups_[g].parameters;
    const Value* group_steps = saved[g].find("step");
    const std::vector<Value>& indices = saved[g].at("params").as<Value::List>().items;
    if (indices.size() != parameters.size()) {
      fail("its group ", g, " has ", indices.size(), " tensors, and the model trains ", parameters.size(),
           ". Give the --lock flags that it was trained with, or give the file to --pretrained to take its weights "
           "alone.");
    }
    for (size_t i = 0; i < indices.size(); ++i) {
      const auto found = moments.find(indices[i].as<int64_t>());  // PyTorch has none before the first step.
      const bool has_state = found != moments.end();
      if (has_state) restore_moments(*parameters[i], *found->second);
      if (has_state && takes_muon(*parameters[i]) && found->second->find("step") == nullptr) continue;  // As in timm's.
      const Value* step = has_state && counts_steps_by_tensor() ? &found->second->at("step") : group_steps;
      steps.insert(step == nullptr ? 0 : read_step(*step));
    }
  }
  if (steps.empty()) return;
  if (steps.size() != 1 || *steps.begin() < 0) fail("its tensors have not all taken the same number of steps");
  steps_.fill_(*steps.begin());
}

void Optimizer::restore_settings(const std::vector<Value>& saved) {
  if (saved.size() != saved_groups().size())
    fail("it has ", saved.size(), " groups, and not open_clip's ", saved_groups().size() == 2 ? "two" : "one");
  const std::string asked = as_flags(groups_[1].options);
  for (size_t g = 0; g < saved.size(); ++g) groups_[g].options = read_group(saved[g], groups_[g].options);
  if (saved.size() == 1) groups_[1].options.lr = groups_[0].options.lr;
  if (moment_names().size() != moments_.settled().size()) moments_ = make_moments();  // SGD, with or without momentum.
  if (as_flags(groups_[1].options) != asked) {
    log::warning("The optimizer keeps the checkpoint's ", as_flags(groups_[1].options), ", as in open_clip, and not ",
                 asked);
  }
}

void Optimizer::restore_moments(const Parameter& parameter, const Value& saved) {
  const std::vector<const char*> names = moment_names(parameter);
  for (size_t i = 0; i < names.size(); ++i) {
    const at::Tensor moment = to_tensor(saved.at(names[i]).as<HostTensor>());
    if (!moment.sizes().equals(parameter.shape())) {
      fail("its ", names[i], " for ", parameter.name(), " is ", moment.sizes());
    }
    store_.copy_own_part(moments_.settled()[i], parameter, moment);
  }
}

}  // namespace diptych
