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

Value store_counts(const std::vector<int64_t>& counts) { return Value::List{.items = {counts.begin(), counts.end()}}; }

std::vector<int64_t> counts_at(const Value& dict, const char* key) {
  std::vector<int64_t> counts;
  for (const Value& item : dict.at(key).as<Value::List>().items) {
    if (counts.emplace_back(item.as<int64_t>()) < 0) fail("its ", key, " has a negative number");
  }
  return counts;
}

// The first lane has the keys of version 1, which had no other.
Value::Dict store_data(const TrainingState& state) {
  const RunPosition& position = state.position;
  const auto& [deal, lanes] = position.data;
  std::vector<int64_t> other_lanes;
  for (const Position& lane : std::span(lanes).subspan(1))
    other_lanes.insert(other_lanes.end(), {lane.window, lane.offset});
  return {{"seed", state.seed.value_or(0)},
          {"epoch_samples", state.epoch_samples},
          {"samples", position.samples},
          {"window", lanes[0].window},
          {"offset", lanes[0].offset},
          {"other_lanes", store_counts(other_lanes)},
          {"pass", deal.pass},
          {"shards_read", store_counts(deal.read)},
          {"bad_in_epoch", position.bad_in_epoch},
          {"bad_samples", position.bad_in_run}};
}

void parse_version_2(const Value& own, TrainingState& state) {
  const Value& data = own.at("data");
  RunPosition& position = state.position;
  const std::vector<int64_t> others = counts_at(data, "other_lanes");
  for (size_t i = 1; i < others.size(); i += 2) position.data.lanes.push_back({others[i - 1], others[i]});
  position.data.deal = {std::ssize(position.data.lanes), count_at(data, "pass"), counts_at(data, "shards_read")};
  position.bad_in_epoch = count_at(data, "bad_in_epoch");
  position.bad_in_run = count_at(data, "bad_samples");
  state.run_id = own.at("run_id").as<std::string>();
  if (own.at("results_before").is<int64_t>()) state.results_before = count_at(own, "results_before");
  if (const Value* score = own.find("score"))
    state.score = {score->at("measure").as<std::string>(), score->at("value").number()};
}

TrainingState parse(const Value& checkpoint) {
  TrainingState state;
  if (checkpoint.find("epoch") == nullptr) return state;
  state.position.epoch = count_at(checkpoint, "epoch");
  if (const Value* name = checkpoint.find("name"); name && name->is<std::string>())
    state.run_id = name->as<std::string>();
  if (const Value* optimizer = checkpoint.find("optimizer")) state.optimizer = *optimizer;
  if (const Value* scaler = checkpoint.find("scaler")) state.scaler = *scaler;
  if (const Value* own = own_entry(checkpoint)) {
    const Value& data = own->at("data");
    state.position.samples = count_at(data, "samples");
    state.position.data.lanes = {{.window = count_at(data, "window"), .offset = count_at(data, "offset")}};
    state.step = count_at(*own, "step");
    state.epoch_samples = count_at(data, "epoch_samples");
    state.seed = data.at("seed").as<int64_t>();
    state.precision = from_name(kPrecisionNames, own->at("precision").as<std::string>());
    if (count_at(*own, "format_version") >= 2) parse_version_2(*own, state);
  }
  return state;
}

}  // namespace

Value make_checkpoint(const std::string& run_name, const ParameterStore& parameters, Value::Dict description,
                      const TrainingState& state, const at::Tensor& values) {
  Value::Dict weights;
  for (const auto& parameter : parameters.all()) {
    const at::Tensor value = parameter->is_locked() ? parameter->value() : ParameterStore::view(values, *parameter);
    weights.push_back({parameter->name(), to_host(value)});
  }
  for (const auto& [name, buffer] : parameters.buffers()) weights.push_back({name, to_host(buffer.clone())});

  description.push_back(
      {"precision", std::string(to_name(kPrecisionNames, state.precision.value_or(Precision::kFloat32)))});
  description.push_back({"step", state.step});
  description.push_back({"data", store_data(state)});
  description.push_back({"run_id", state.run_id});
  description.push_back({"results_before", state.results_before ? Value(*state.results_before) : Value()});
  if (const auto& score = state.score)
    description.push_back({"score", Value::Dict{{"measure", score->measure}, {"value", score->value}}});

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
