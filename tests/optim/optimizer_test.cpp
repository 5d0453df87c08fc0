#include "optim/optimizer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "device/transfer.h"
#include "support/bare_model.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

constexpr int64_t kSteps = 20;

double rate_at(int64_t step) { return 0.02 * (1.1 + std::sin(step)); }
float scale_at(int64_t step) { return 1 / (1.0F + static_cast<float>(step % 3)); }

at::Tensor gradient(const Parameter& parameter, int64_t step) {
  const at::Generator generator = at::detail::createCPUGenerator(step * 100'000 + parameter.size());
  return at::empty(parameter.shape()).normal_(0, 1, generator).mul_(parameter.name() == "idle" ? 0 : 1);
}

// Only on rank 0 does one that ranks divide have its values.
at::Tensor whole(const HostTensor& saved) {
  const at::Tensor values = to_tensor(saved.fetched()).clone();
  return values.numel() > 0 ? values.view(saved.shape) : values;
}

struct OneBlock : BareModel {
  using BareModel::BareModel;
  bool is_block() const override { return true; }
};

// With two ranks "large" straddles them, and with three it is on all. In fp16 even one CPU keeps a rounded copy.
struct Job {
  explicit Job(const UpdateRule& rule, const Group& owners = {})
      : model({.precision = Precision::kFloat16}), optimizer(declare(model, owners), rule) {}

  static ParameterStore& declare(BareModel& model, const Group& owners) {
    model.declare("gain", {70}, Init::normal(1));
    model.declare("zero", {4, 5}, Init::constant(0));
    model.declare("large", {33, 130}, Init::normal(0.5));
    model.declare("bias_table", {3, 7}, Init::normal(1)).decay =
        WeightDecay::kNever;  // A matrix that does not decay, between two that do.
    model.declare("beyond_the_cap", {3, 4}, Init::normal(1e5));
    model.declare("idle", {2, 3}, Init::normal(1));
    model.declare("kernel", {6, 5, 3, 3}, Init::normal(0.1));
    model.store.initialize(0);
    model.store.make_trainable({.mesh = Mesh(owners), .slices_trained = true});
    return model.store;
  }

  void take_steps(int64_t first, int64_t end) {
    for (int64_t step = first; step < end; ++step) {
      store.clear_grads();
      for (const auto& parameter : store.all())
        store.copy_own_part(store.flat_grads(), *parameter, gradient(*parameter, step));
      optimizer.step(rate_at(step), store.flat_values().new_full({}, scale_at(step)));
    }
  }

  void skip(float scale) {
    store.clear_grads();
    for (const auto& parameter : store.all())
      store.copy_own_part(store.flat_grads(), *parameter, gradient(*parameter, 0).div(0));
    optimizer.step(1, store.flat_values().new_full({}, scale));
  }

  // The weights, their rounded copy, and every tensor of the state.
  std::vector<at::Tensor> everything() {
    std::vector<at::Tensor> tensors;
    for (const auto& parameter : store.all()) {
      for (const at::Tensor& flat : {store.flat_values(), store.flat_rounded().to(at::kFloat)})
        tensors.push_back(whole(store.to_save(flat, *parameter)));
    }
    const Value state = optimizer.state(/*snapshot=*/false);
    for (const auto& [index, entry] : state.at("state").as<Value::Dict>()) {
      for (const auto& [key, saved] : entry.as<Value::Dict>()) tensors.push_back(whole(saved.as<HostTensor>()));
    }
    return tensors;
  }

  void take_over(const StateDict& weights, const Value& state) {
    for (const auto& parameter : store.all())
      store.copy_own_part(store.flat_values(), *parameter, weights.at(parameter->name()));
    store.flat_rounded().copy_(store.flat_values());
    optimizer.restore(state);
  }

  StateDict weights() const {
    StateDict weights;
    for (const auto& parameter : store.all())
      weights[parameter->name()] = whole(store.to_save(store.flat_values(), *parameter));
    return weights;
  }

  OneBlock model;
  ParameterStore& store = model.store;
  Optimizer optimizer;
};

void expect_same_bits(const std::vector<at::Tensor>& got, const std::vector<at::Tensor>& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(got[i].equal(expected[i])) << "tensor " << i;
}

// The papers' formulas for one tensor, in fp64.
struct Reference {
  void step(const UpdateRule& rule, at::Tensor grad, double lr, int64_t number) {
    const double decay = decays ? rule.weight_decay : 0;
    const bool is_coupled = rule.method == Method::kSgd || rule.method == Method::kAdam;
    if (is_coupled) grad = grad.add(weight, decay);
    if (rule.method == Method::kSgd) {
      first = first.mul(rule.momentum).add(grad);
      weight = weight.sub(first, lr);
      return;
    }
    first = first.mul(rule.beta1).add(grad, 1 - rule.beta1);
    second = second.mul(rule.beta2).add(grad.square(), 1 - rule.beta2);
    const at::Tensor spread = second.div(1 - std::pow(rule.beta2, number)).sqrt().add(rule.eps);
    const at::Tensor direction =
        first.div(1 - std::pow(rule.beta1, number)).div(spread).add(weight, is_coupled ? 0 : decay);
    const double size = weight.norm().item<double>(), length = direction.norm().item<double>();
    const bool adapts = rule.method == Method::kLamb && decays && size > 0 && length > 0;
    weight = weight.sub(direction, adapts ? lr * std::min(size, 65535.0) / length : lr);
  }

  bool decays;
  at::Tensor weight;
  at::Tensor first = weight.mul(0), second = first;
};

std::string keys_of(const Value& dict) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : dict.as<Value::Dict>()) keys.push_back(key.as<std::string>());
  return join(keys, " ");
}

// With one setting changed in each group, or taken out if `value` is None.
Value with_setting(const Value& state, const std::string& key, const Value& value) {
  Value::List groups = state.at("param_groups").as<Value::List>();
  for (Value& group : groups.items) {
    Value::Dict settings = group.as<Value::Dict>();
    std::erase_if(settings, [&](const Value::Entry& entry) { return entry.key.as<std::string>() == key; });
    if (!value.is<std::monostate>()) settings.push_back({key, value});
    group = settings;
  }
  return Value::Dict{{"state", state.at("state")}, {"param_groups", groups}};
}

std::string error_of_restoring(Method method, const Value& state) {
  try {
    Job({.method = method}).optimizer.restore(state);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

class EachRule : public ::testing::TestWithParam<UpdateRule> {};

}  // namespace

TEST_P(EachRule, FollowsItsFormula) {
  Job job(GetParam());
  const StateDict start = job.weights();
  job.take_steps(0, kSteps);
  for (const auto& parameter : job.store.all()) {
    const std::string& name = parameter->name();
    Reference reference{.decays = name != "gain" && name != "bias_table", .weight = start.at(name).to(at::kDouble)};
    for (int64_t step = 0; step < kSteps; ++step) {
      reference.step(GetParam(), gradient(*parameter, step).to(at::kDouble).mul(scale_at(step)), rate_at(step),
                     step + 1);
    }
    // Two roundings in each step.
    EXPECT_TRUE(close(parameter->value(), reference.weight, 2 * kSteps * 0x1p-24)) << name;
  }
  EXPECT_TRUE(job.store.flat_rounded().equal(job.store.flat_values().to(at::kHalf)));
}

TEST_P(EachRule, ASkippedStepLeavesNoTrace) {
  Job steady(GetParam()), skipping(GetParam());
  steady.take_steps(0, 4);
  skipping.skip(NAN);
  skipping.take_steps(0, 2);
  skipping.skip(INFINITY);
  skipping.take_steps(2, 4);
  expect_same_bits(skipping.everything(), steady.everything());
}

TEST_P(EachRule, ResumesWithTheSavedSettings) {
  Job whole(GetParam());
  whole.take_steps(0, kSteps / 2);
  const StateDict weights = whole.weights();
  const Value state = whole.optimizer.state(/*snapshot=*/true);
  whole.take_steps(kSteps / 2, kSteps);

  Job resumed({.method = GetParam().method, .momentum = GetParam().momentum == 0 ? 0.5 : 0, .moments_on_host = true});
  resumed.take_over(weights, state);
  EXPECT_EQ(resumed.optimizer.lr(), rate_at(kSteps / 2 - 1));
  resumed.take_steps(kSteps / 2, kSteps);
  expect_same_bits(resumed.everything(), whole.everything());
}

TEST_P(EachRule, ShardingKeepsTheUpdate) {
  Job alone(GetParam());
  alone.take_steps(0, 3);
  const StateDict weights = alone.weights();
  const Value state = alone.optimizer.state(/*snapshot=*/true);
  alone.take_steps(3, 6);
  const std::vector<at::Tensor> expected = alone.everything();

  for (const int64_t ranks : {2, 3}) {
    on_ranks(ranks, [&](const Group& group) {
      Job job(GetParam(), group);
      job.take_over(weights, state);
      job.skip(NAN);
      job.take_steps(3, 6);
      const std::vector<at::Tensor> got = job.everything();
      if (!group.is_rank0()) return;
      if (!is_lamb(GetParam().method)) return expect_same_bits(got, expected);
      // The ranks add up a tensor's norm in another order.
      for (size_t i = 0; i < 2 * weights.size(); i += 2) EXPECT_TRUE(close(got[i], expected[i], 2 * 3 * 0x1p-24)) << i;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Optimizer, EachRule,
                         ::testing::Values(UpdateRule{Method::kAdamW, 1, 0.8, 0.95, 1e-2, 0.1},
                                           UpdateRule{Method::kAdam, 1, 0.8, 0.95, 1e-2, 0.1},
                                           UpdateRule{Method::kLamb, 1, 0.8, 0.95, 1e-2, 0.1},
                                           UpdateRule{.method = Method::kLamb, .weight_decay = 0},
                                           UpdateRule{.method = Method::kSgd, .weight_decay = 0.1, .momentum = 0.8},
                                           UpdateRule{.method = Method::kSgd, .weight_decay = 0.1, .momentum = 0}),
                         [](const auto& test) { return concat(to_name(kMethodNames, test.param.method), test.index); });

TEST(Optimizer, StateHasPyTorchsKeys) {
  const auto keys = [](Method method) {
    const Value state = Job({.method = method}).optimizer.state(/*snapshot=*/false);
    return keys_of(state.at("state").as<Value::Dict>()[0].value) + "; " +
           keys_of(state.at("param_groups").as<Value::List>().items[1]);
  };
  const std::string adam =
      "step exp_avg exp_avg_sq; lr betas eps weight_decay amsgrad maximize foreach capturable differentiable fused "
      "decoupled_weight_decay ";
  EXPECT_EQ(keys(Method::kAdamW), adam + "params");
  EXPECT_EQ(keys(Method::kAdam), adam + "params");
  EXPECT_EQ(keys(Method::kLamb), adam + "max_weight_norm params");
  EXPECT_EQ(
      keys(Method::kSgd),
      "momentum_buffer; lr momentum dampening weight_decay nesterov maximize foreach differentiable fused params");
}

TEST(Optimizer, RefusesTheStateOfAnotherMethod) {
  for (const auto& [saved_name, saved] : kMethodNames) {
    const Value state = Job({.method = saved}).optimizer.state(/*snapshot=*/false);
    for (const auto& [name, method] : kMethodNames) {
      const std::string error =
          concat("it is from ", saved_name, ", and this run uses ", name, ". Give --opt ", saved_name, ".");
      EXPECT_EQ(error_of_restoring(method, state), method == saved ? "" : error);
    }
  }
  const Value sgd = Job({.method = Method::kSgd}).optimizer.state(/*snapshot=*/false);
  EXPECT_TRUE(error_of_restoring(Method::kSgd, with_setting(sgd, "nesterov", true)).starts_with("it uses nesterov"));
  EXPECT_TRUE(
      error_of_restoring(Method::kSgd, with_setting(sgd, "nesterov", {})).starts_with("it is from an optimizer"));
}

TEST(Optimizer, AStateThatDoesNotSayHowItDecaysIsAdamWs) {
  const Value old = with_setting(Job({}).optimizer.state(/*snapshot=*/false), "decoupled_weight_decay", {});
  EXPECT_EQ(error_of_restoring(Method::kAdamW, old), "");
  EXPECT_TRUE(error_of_restoring(Method::kAdam, old).ends_with("Give --opt adamw."));
}

}  // namespace diptych::testing
