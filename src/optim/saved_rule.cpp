#include "optim/saved_rule.h"

#include "optim/lamb.h"
#include "optim/muon.h"

namespace diptych {
namespace {

Value::Dict describe_sgd(const UpdateRule& rule) {
  return {
      {"lr", rule.lr},     {"momentum", rule.momentum}, {"dampening", int64_t{0}}, {"weight_decay", rule.weight_decay},
      {"nesterov", false}, {"maximize", false},         {"foreach", Value()},      {"differentiable", false},
      {"fused", Value()}};
}

Value::Dict describe_adam(const UpdateRule& rule) {
  return {{"lr", rule.lr},
          {"betas", Value::List{.items = {rule.beta1, rule.beta2}, .is_tuple = true}},
          {"eps", rule.eps},
          {"weight_decay", rule.weight_decay},
          {"amsgrad", false},
          {"maximize", false},
          {"foreach", Value()},
          {"capturable", false},
          {"differentiable", false},
          {"fused", Value()},
          {"decoupled_weight_decay", rule.method != Method::kAdam}};
}

Value::Dict describe_timm_lamb(const UpdateRule& rule, int64_t steps) {
  return {{"lr", rule.lr},
          {"bias_correction", true},
          {"betas", Value::List{.items = {rule.beta1, rule.beta2}, .is_tuple = true}},
          {"eps", rule.eps},
          {"weight_decay", rule.weight_decay},
          {"grad_averaging", true},
          {"max_grad_norm", kTimmLambMaxNorm},
          {"trust_clip", false},
          {"always_adapt", false},
          {"caution", false},
          {"decoupled_decay", false},
          {"corrected_weight_decay", false},
          {"step", steps}};
}

Value::Dict describe_muon(const UpdateRule& rule) {
  return {{"lr", rule.lr},
          {"weight_decay", rule.weight_decay},
          {"momentum", rule.momentum},
          {"nesterov", false},
          {"ns_steps", kMuonIterations},
          {"ns_coefficients", "quintic"},
          {"eps", rule.eps},
          {"safety_factor", 1.0},
          {"adjust_lr_fn", "match_rms_adamw"},
          {"conv_mode", "flatten"},
          {"normalize_spatial", true},
          {"fallback_lr_scale", 1.0},
          {"betas", Value::List{.items = {rule.beta1, rule.beta2}, .is_tuple = true}},
          {"algo", "muon"},
          {"scale_eps", false},
          {"verbose", false}};
}

bool is_on(const Value& setting) { return setting.is<bool>() ? setting.as<bool>() : setting.number() != 0; }

Method read_method(const Value& group) {
  if (const Value* kind = group.find("algo"); kind != nullptr && kind->as<std::string>() == "muon")
    return Method::kMuon;
  if (group.find("nesterov") != nullptr && group.find("algo") == nullptr) return Method::kSgd;
  if (group.find("max_weight_norm") != nullptr) return Method::kLamb;
  const Value* betas = group.find("betas");
  if (betas == nullptr || betas->as<Value::List>().items.size() != 2 || group.find("algo") != nullptr) {
    fail("it is from an optimizer that --opt does not offer. Give the file to --pretrained to take its weights alone.");
  }
  if (group.find("trust_clip") != nullptr) return Method::kTimmLamb;
  const Value* decoupled = group.find("decoupled_weight_decay");  // An older PyTorch's AdamW does not say.
  return decoupled == nullptr || is_on(*decoupled) ? Method::kAdamW : Method::kAdam;
}

void check_is_followed(const Value& group, Method method) {
  if (const Method saved = read_method(group); saved != method) {
    fail("it is from ", to_name(kMethodNames, saved), ", and this run uses ", to_name(kMethodNames, method),
         ". Give --opt ", to_name(kMethodNames, saved), ".");
  }
  for (const char* key :
       {"nesterov", "dampening", "amsgrad", "maximize", "trust_clip", "always_adapt", "caution", "decoupled_decay"}) {
    if (const Value* setting = group.find(key); setting != nullptr && is_on(*setting)) {
      fail("it uses ", key, ", which diptych does not. Give the file to --pretrained to take its weights alone.");
    }
  }
}

}  // namespace

Value describe_group(const UpdateRule& rule, bool is_adapted, int64_t steps, Value::List indices) {
  Value::Dict group = rule.method == Method::kSgd        ? describe_sgd(rule)
                      : rule.method == Method::kTimmLamb ? describe_timm_lamb(rule, steps)
                      : rule.method == Method::kMuon     ? describe_muon(rule)
                                                         : describe_adam(rule);
  if (rule.method == Method::kLamb) group.emplace_back("max_weight_norm", is_adapted ? kLambNormCap : 0.0);
  group.emplace_back("params", std::move(indices));
  return group;
}

UpdateRule read_group(const Value& group, UpdateRule rule) {
  check_is_followed(group, rule.method);
  rule.lr = group.at("lr").number();
  rule.weight_decay = group.at("weight_decay").number();
  if (rule.method == Method::kSgd || rule.method == Method::kMuon) rule.momentum = group.at("momentum").number();
  if (rule.method == Method::kSgd) return rule;
  const std::vector<Value>& betas = group.at("betas").as<Value::List>().items;
  rule.beta1 = betas.at(0).number();
  rule.beta2 = betas.at(1).number();
  rule.eps = group.at("eps").number();
  return rule;
}

std::string as_flags(const UpdateRule& rule) {
  if (rule.method == Method::kSgd) return concat("--momentum ", rule.momentum, " --wd ", rule.weight_decay);
  return concat(rule.method == Method::kMuon ? concat("--momentum ", rule.momentum, " ") : "", "--beta1 ", rule.beta1,
                " --beta2 ", rule.beta2, " --eps ", rule.eps, " --wd ", rule.weight_decay);
}

}  // namespace diptych
