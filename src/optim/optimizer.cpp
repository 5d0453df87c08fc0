#include "optim/optimizer.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "device/transfer.h"
#include "ops/adamw.h"

namespace diptych {
namespace {

bool decays(const Parameter& parameter) {
  const auto in_name = [&](const char* part) { return parameter.name().find(part) != std::string::npos; };
  return parameter.shape().size() >= 2 && std::ranges::none_of(std::array{"bn", "ln", "bias", "logit_scale"}, in_name);
}

Value describe_group(const UpdateRule& options, Value::List indices) {
  return Value::Dict{{"lr", options.lr},
                     {"betas", Value::List{.items = {options.beta1, options.beta2}, .is_tuple = true}},
                     {"eps", options.eps},
                     {"weight_decay", options.weight_decay},
                     {"amsgrad", false},
                     {"maximize", false},
                     {"foreach", Value()},
                     {"capturable", false},
                     {"differentiable", false},
                     {"fused", Value()},
                     {"decoupled_weight_decay", true},
                     {"params", std::move(indices)}};
}

UpdateRule read_group(const Value& group) {
  const std::vector<Value>& betas = group.at("betas").as<Value::List>().items;
  if (betas.size() != 2) fail("it is not AdamW's");
  return {.lr = group.at("lr").number(),
          .beta1 = betas[0].number(),
          .beta2 = betas[1].number(),
          .eps = group.at("eps").number(),
          .weight_decay = group.at("weight_decay").number()};
}

std::string as_flags(const UpdateRule& options) {
  return concat("--beta1 ", options.beta1, " --beta2 ", options.beta2, " --eps ", options.eps, " --wd ",
                options.weight_decay);
}

int64_t read_step(const Value& step) {
  return step.is<HostTensor>() ? to_tensor(step.as<HostTensor>()).item<int64_t>() : static_cast<int64_t>(step.number());
}

}  // namespace

Optimizer::Optimizer(ParameterStore& store, const UpdateRule& options, Group owners)
    : store_(store),
      owners_(std::move(owners)),
      groups_{ParameterGroup{.options = options}, ParameterGroup{.options = options}},
      exp_avg_(store.flat_values().new_zeros(owners_.own_slice(store.flat_values()).sizes())),
      exp_avg_sq_(exp_avg_.new_zeros(exp_avg_.sizes())),
      first_owned_(owners_.rank() * exp_avg_.size(0)),
      steps_(exp_avg_.new_zeros({}, at::kLong)) {
  groups_[0].options.weight_decay = 0;
  for (const auto& parameter : store.all()) {
    ParameterGroup& group = groups_[decays(*parameter) ? 1 : 0];
    group.parameters.push_back(parameter.get());
    const ParameterStore::Extent extent = owned_part(ParameterStore::extent(*parameter));
    if (extent.begin >= extent.end) continue;
    if (!group.stretches.empty() && group.stretches.back().end == extent.begin) {
      group.stretches.back().end = extent.end;
    } else {
      group.stretches.push_back(extent);
    }
  }
}

// Ends at or before its beginning if there is none.
ParameterStore::Extent Optimizer::owned_part(ParameterStore::Extent extent) const {
  return {std::max(extent.begin, first_owned_), std::min(extent.end, first_owned_ + exp_avg_.size(0))};
}

void Optimizer::step(double lr, const at::Tensor& grad_scale) {
  const at::Tensor step = steps_.add(1);
  const at::Tensor values = owners_.own_slice(store_.flat_values());
  const at::Tensor grads = owners_.own_slice(store_.flat_grads());
  const at::Tensor rounded = is_sharded() ? at::Tensor() : store_.flat_rounded();
  for (auto& [options, parameters, stretches] : groups_) {
    options.lr = lr;
    for (const ParameterStore::Extent& stretch : stretches) {
      const auto part = [&](const at::Tensor& slice) {
        return slice.defined() ? slice.slice(0, stretch.begin - first_owned_, stretch.end - first_owned_) : slice;
      };
      ops::adamw({part(values), part(grads), part(exp_avg_), part(exp_avg_sq_), part(rounded)},
                 {lr, options.beta1, options.beta2, options.eps, options.weight_decay, step, grad_scale});
    }
  }
  steps_.add_(grad_scale.isfinite().to(at::kLong));
  if (!is_sharded()) return;
  owners_.share_slices(store_.flat_values());
  store_.values_changed();
}

Value Optimizer::state(bool snapshot) {
  const auto whole = [&](const at::Tensor& slice, at::Tensor& copy) {
    if (is_sharded()) return owners_.collect_slices(slice);
    return snapshot ? copy_to_host(slice, copy) : slice;
  };
  const at::Tensor exp_avg = whole(exp_avg_, snapshots_[0]);
  const at::Tensor exp_avg_sq = whole(exp_avg_sq_, snapshots_[1]);
  if (!owners_.is_lead()) return {};
  const HostTensor step = to_host(steps_.to(at::kFloat));
  Value::Dict moments;
  Value::List groups;
  for (const ParameterGroup& group : groups_) {
    Value::List indices;
    for (const Parameter* parameter : group.parameters) {
      indices.items.emplace_back(int64_t{std::ssize(moments)});
      moments.push_back(
          {indices.items.back(), Value::Dict{{"step", step},
                                             {"exp_avg", to_host(ParameterStore::view(exp_avg, *parameter))},
                                             {"exp_avg_sq", to_host(ParameterStore::view(exp_avg_sq, *parameter))}}});
    }
    groups.items.push_back(describe_group(group.options, std::move(indices)));
  }
  return Value::Dict{{"state", std::move(moments)}, {"param_groups", std::move(groups)}};
}

void Optimizer::restore(const Value& state) {
  std::map<int64_t, const Value*> moments;
  for (const auto& [index, saved] : state.at("state").as<Value::Dict>()) moments[index.as<int64_t>()] = &saved;
  const std::vector<Value>& saved_groups = state.at("param_groups").as<Value::List>().items;
  if (saved_groups.size() != groups_.size()) fail("it has ", saved_groups.size(), " groups, and not open_clip's two");

  const std::string asked = as_flags(groups_[1].options);
  std::set<int64_t> steps;
  for (size_t g = 0; g < groups_.size(); ++g) {
    const std::vector<Parameter*>& parameters = groups_[g].parameters;
    const std::vector<Value>& indices = saved_groups[g].at("params").as<Value::List>().items;
    if (indices.size() != parameters.size()) {
      fail("its group ", g, " has ", indices.size(), " tensors, and the model trains ", parameters.size());
    }
    groups_[g].options = read_group(saved_groups[g]);
    for (size_t i = 0; i < indices.size(); ++i) {
      const auto found = moments.find(indices[i].as<int64_t>());  // PyTorch has none before the first step.
      steps.insert(found == moments.end() ? 0 : read_step(found->second->at("step")));
      if (found != moments.end()) restore_moments(*parameters[i], *found->second);
    }
  }
  if (steps.size() != 1 || *steps.begin() < 0) fail("its tensors have not all taken the same number of steps");
  steps_.fill_(*steps.begin());
  if (as_flags(groups_[1].options) != asked) {
    log::warning("The optimizer keeps the checkpoint's ", as_flags(groups_[1].options), ", as in open_clip, and not ",
                 asked);
  }
}

void Optimizer::restore_moments(const Parameter& parameter, const Value& saved) {
  const int64_t start = ParameterStore::extent(parameter).begin;
  const auto [begin, end] = owned_part({start, start + parameter.size()});
  for (const auto& [key, slice] : {std::pair{"exp_avg", exp_avg_}, {"exp_avg_sq", exp_avg_sq_}}) {
    const at::Tensor moment = to_tensor(saved.at(key).as<HostTensor>());
    if (!moment.sizes().equals(parameter.shape())) fail("its ", key, " for ", parameter.name(), " is ", moment.sizes());
    if (begin >= end) continue;
    slice.narrow(0, begin - first_owned_, end - begin)
        .copy_(moment.flatten().narrow(0, begin - start, end - begin).to(at::kFloat));
  }
}

}  // namespace diptych
