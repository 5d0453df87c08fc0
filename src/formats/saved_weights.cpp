#include "formats/saved_weights.h"

#include <algorithm>
#include <array>

namespace diptych {
namespace {

// The first that is there wins.
constexpr auto kUsualKeys = std::to_array<std::string_view>(
    {"state_dict", "model_state_dict", "model_state", "model", "module", "net", "network", "weights", "params"});

bool is_named_tensor(const Value::Entry& entry) { return entry.key.is<std::string>() && entry.value.is<HostTensor>(); }

// A checkpoint may hold its loss or a random state as a tensor, but only a state dict has dots in their names.
bool is_state_dict(const Value& value) {
  return value.is<Value::Dict>() && std::ranges::any_of(value.as<Value::Dict>(), [](const Value::Entry& entry) {
           return is_named_tensor(entry) && entry.key.as<std::string>().find('.') != std::string::npos;
         });
}

// Null if there is none.
const Value* state_dict_in(const Value& content) {
  if (content.is<Value::List>()) {  // As in `torch.save((model.state_dict(), epoch), path)`.
    const std::vector<Value>& items = content.as<Value::List>().items;
    return std::ranges::count_if(items, is_state_dict) == 1 ? &*std::ranges::find_if(items, is_state_dict) : nullptr;
  }
  if (!content.is<Value::Dict>()) return nullptr;
  // timm's train.py saves both, and timm then loads the average. So does diptych.
  const Value* average = content.find("state_dict_ema");
  if (average != nullptr && is_state_dict(*average) && (content.find("arch") || content.find("diptych")))
    return average;
  for (const std::string_view key : kUsualKeys) {
    const Value* entry = content.find(key);
    if (const Value* found = entry != nullptr ? state_dict_in(*entry) : nullptr) return found;
  }
  if (is_state_dict(content)) return &content;
  std::vector<std::string> keys;
  const Value* found = nullptr;
  for (const auto& [key, value] : content.as<Value::Dict>()) {
    if (!key.is<std::string>() || !is_state_dict(value)) continue;
    keys.push_back(key.as<std::string>());
    found = &value;
  }
  if (keys.size() > 1)
    fail("it holds several state dicts (", join_some(keys, 6), "). Save the one that you mean alone.");
  return found;
}

std::string contents_of(const Value& content) {
  std::vector<std::string> entries;
  if (!content.is<Value::Dict>()) return {};
  for (const auto& [key, value] : content.as<Value::Dict>()) {
    if (!key.is<std::string>()) continue;
    entries.push_back(key.as<std::string>() + (value.is<Value::Unread>() ? ": " + value.as<Value::Unread>().type : ""));
  }
  return entries.empty() ? "" : concat(" (found: ", join_some(entries, 10), ")");
}

}  // namespace

NamedTensors find_state_dict(const Value& content) {
  const Value* state = state_dict_in(content);
  if (state == nullptr) fail("it holds no state_dict", contents_of(content));
  NamedTensors tensors;
  for (const Value::Entry& entry : state->as<Value::Dict>()) {
    if (is_named_tensor(entry)) tensors.emplace_back(entry.key.as<std::string>(), entry.value.as<HostTensor>());
  }
  return tensors;
}

bool has_module_of_class(const Value& content, std::string_view name) {
  const Value* state = state_dict_in(content);
  return state != nullptr && std::ranges::any_of(state->as<Value::Dict>(), [&](const Value::Entry& entry) {
           return entry.value.is<Value::Unread>() && entry.value.as<Value::Unread>().type.ends_with(concat('.', name));
         });
}

void remove_shared_prefix(NamedTensors& tensors) {
  if (tensors.empty()) return;
  std::string_view shared = tensors[0].first;
  for (const auto& [name, tensor] : tensors) shared = {shared.begin(), std::ranges::mismatch(shared, name).in1};
  // An image tower that was saved alone keeps the name that says what it is.
  const size_t length = std::min(shared.find_last_of("._/:") + 1, shared.find("visual."));
  for (auto& [name, tensor] : tensors) name.erase(0, length);
}

}  // namespace diptych
