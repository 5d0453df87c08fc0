#include "train/checkpoint.h"

#include "device/transfer.h"
#include "formats/tensor_file.h"
#include "models/description.h"

namespace diptych {
namespace {

int64_t count_at(const Value& dict, const char* key) {
  const int64_t count = dict.at(key).as<int64_t>();
  if (count < 0) fail("its ", key, " is negative");
  return count;
}

TrainingState parse(const Value& checkpoint) {
  TrainingState state;
  if (checkpoint.find("epoch") == nullptr) return state;
  state.position.epoch = count_at(checkpoint, "epoch");
  if (const Value* optimizer = checkpoint.find("optimizer")) state.optimizer = *optimizer;
  if (const Value* scaler = checkpoint.find("scaler")) state.scaler = *scaler;
  if (const Value* own = own_entry(checkpoint)) {
    const Value& data = own->at("data");
    state.position.samples = count_at(data, "samples");
    state.position.data = {.window = count_at(data, "window"), .offset = count_at(data, "offset")};
    state.step = count_at(*own, "step");
    state.epoch_samples = count_at(data, "epoch_samples");
    state.seed = data.at("seed").as<int64_t>();
    state.precision = from_name(kPrecisionNames, own->at("precision").as<std::string>());
  }
  return state;
}

}  // namespace

Value make_checkpoint(const std::string& run_name, const ParameterStore& parameters, Value::Dict description,
                      const TrainingState& state) {
  Value::Dict weights;
  for (const auto& parameter : parameters.all()) weights.push_back({parameter->name(), to_host(parameter->value())});

  description.push_back(
      {"precision", std::string(to_name(kPrecisionNames, state.precision.value_or(Precision::kFloat32)))});
  description.push_back({"step", state.step});
  description.push_back({"data", Value::Dict{{"seed", state.seed.value_or(0)},
                                             {"epoch_samples", state.epoch_samples},
                                             {"samples", state.position.samples},
                                             {"window", state.position.data.window},
                                             {"offset", state.position.data.offset}}});

  Value::Dict checkpoint{{"epoch", state.position.epoch},
                         {"name", run_name},
                         {"state_dict", std::move(weights)},
                         {"optimizer", state.optimizer}};
  if (state.scaler.is<Value::Dict>()) checkpoint.push_back({"scaler", state.scaler});
  checkpoint.push_back({"diptych", std::move(description)});
  return checkpoint;
}

TrainingState read_training_state(const fs::path& path) {
  const Value checkpoint = read_tensor_file(path, Verify::kAllButTensors);
  return in_context("cannot resume " + path.string(), [&] { return parse(checkpoint); });
}

}  // namespace diptych
