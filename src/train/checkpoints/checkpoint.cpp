#include "train/checkpoints/checkpoint.h"

#include "base/bytes.h"
#include "device/transfer.h"
#include "formats/tensor_file.h"
#include "models/clip/description.h"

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
          {"bad_samples", position.bad_in_run},
          {"loader_version", state.settings.loader_version}};
}

void parse_data(const Value& data, TrainingState& state) {
  RunPosition& position = state.position;
  state.seed = data.at("seed").as<int64_t>();
  state.epoch_samples = count_at(data, "epoch_samples");
  position.samples = count_at(data, "samples");
  position.data.lanes = {{.window = count_at(data, "window"), .offset = count_at(data, "offset")}};
  const std::vector<int64_t> others = counts_at(data, "other_lanes");
  for (size_t i = 1; i < others.size(); i += 2) position.data.lanes.push_back({others[i - 1], others[i]});
  position.data.deal = {std::ssize(position.data.lanes), count_at(data, "pass"), counts_at(data, "shards_read")};
  position.bad_in_epoch = count_at(data, "bad_in_epoch");
  position.bad_in_run = count_at(data, "bad_samples");
  const int64_t version = data.find("loader_version") != nullptr ? count_at(data, "loader_version") : 1;
  if (version > kLoaderVersion)
    fail("its run has loader version ", version, ", and this program has up to ", kLoaderVersion, ". Upgrade diptych.");
  state.settings.loader_version = version;
}

// Where the loss was not recorded, the optimizer tells: only the sigmoid gives the logit bias a gradient. That and the
// logit scale are the only scalars.
bool has_trained_its_logit_bias(const Value& optimizer) {
  const Value* moments = optimizer.find("state");
  if (moments == nullptr) return false;
  const auto is_moving_scalar = [](const Value::Entry& tensor) {
    const Value* moment = tensor.value.find("exp_avg");
    if (moment == nullptr) moment = tensor.value.find("momentum_buffer");
    return moment != nullptr && moment->is<HostTensor>() && moment->as<HostTensor>().shape.empty() &&
           ByteReader(moment->as<HostTensor>().bytes).read<float>() != 0;
  };
  return std::ranges::count_if(moments->as<Value::Dict>(), is_moving_scalar) > 1;
}

Value store_trial(const Trial& trial) {
  return to_value(
      {{"epoch", trial.epoch}, {"blend", trial.blend}, {"metrics", trial.metrics}, {"outcomes", trial.outcomes}});
}

Trial parse_trial(const Value& stored) {
  Trial trial{.epoch = count_at(stored, "epoch"), .blend = stored.at("blend").number()};
  trial.metrics = as_json(stored.at("metrics"));
  for (const Value& outcome : stored.at("outcomes").as<Value::List>().items) trial.outcomes.push_back(outcome.number());
  return trial;
}

Value store_score(const Score& score) {
  Value::Dict stored{{"measure", score.measure},
                     {"value", score.value},
                     {"data", score.data.value_or(0)},
                     {"own", store_trial(score.own)}};
  if (score.start) stored.emplace_back("start", store_trial(*score.start));
  return stored;
}

Score parse_score(const Value& stored) {
  Score score{stored.at("measure").as<std::string>(), stored.at("value").number()};
  if (const Value* data = stored.find("data")) score.data = data->as<int64_t>();
  if (const Value* own = stored.find("own")) score.own = parse_trial(*own);
  if (const Value* start = stored.find("start")) score.start = parse_trial(*start);
  return score;
}

void parse_own_entry(const Value& own, TrainingState& state) {
  parse_data(own.at("data"), state);
  state.step = count_at(own, "step");
  state.precision = from_name(kPrecisionNames, own.at("precision").as<std::string>());
  state.run_id = own.at("run_id").as<std::string>();
  if (own.at("results_before").is<int64_t>()) state.results_before = count_at(own, "results_before");
  if (const Value* score = own.find("score")) state.score = parse_score(*score);
  if (const Value* tuning = own.find("tuning")) state.settings.tuning = Tuning::from(as_json(*tuning));
  if (const Value* schedule = own.find("schedule")) {
    state.settings.lr = schedule->at("lr").number();
    state.settings.warmup_steps = count_at(*schedule, "warmup");
  }
  if (const Value* split = own.find("split")) {
    state.settings.batch_size = count_at(*split, "batch_size");
    state.settings.batch_chosen_for = split->at("chosen_for").as<std::string>();
    state.settings.stages = count_at(*split, "stages");
  }
  const Value* loss = own.find("loss");
  state.settings.sigmoid_loss =
      loss != nullptr ? loss->as<std::string>() == "sigmoid" : has_trained_its_logit_bias(state.optimizer);
  if (const Value* data = own.find("training_data")) {
    Fingerprint& fingerprint = state.training_data.emplace(Fingerprint{data->at("digest").as<int64_t>()});
    for (const Value& probe : data->at("probes").as<Value::List>().items)
      fingerprint.probes.push_back(probe.as<int64_t>());
  }
}

TrainingState parse(const Value& checkpoint) {
  TrainingState state;
  if (checkpoint.find("epoch") == nullptr) return state;
  state.position.epoch = count_at(checkpoint, "epoch");
  if (const Value* name = checkpoint.find("name"); name && name->is<std::string>())
    state.run_id = name->as<std::string>();
  if (const Value* optimizer = checkpoint.find("optimizer")) state.optimizer = *optimizer;
  if (const Value* scaler = checkpoint.find("scaler")) state.scaler = *scaler;
  if (const Value* average = checkpoint.find("state_dict_ema")) state.average = *average;
  if (const Value* own = own_entry(checkpoint)) parse_own_entry(*own, state);
  state.settings.lora = lora_record_in(checkpoint);
  return state;
}

}  // namespace

Value::Dict saved_weights(const ParameterStore& parameters, const at::Tensor& values, const StateDict& buffers) {
  Value::Dict weights;
  for (const Parameter* parameter : parameters.all()) {
    if (!parameter->is_in_base) weights.push_back({parameter->name(), parameters.to_save(values, *parameter)});
  }
  for (const auto& [name, buffer] : buffers) weights.push_back({name, to_host(buffer.clone())});
  return weights;
}

Value make_checkpoint(const std::string& run_name, Value::Dict weights, Value::Dict description,
                      const TrainingState& state) {
  const auto add = [&](const char* key, Value value) { description.push_back({key, std::move(value)}); };
  add("precision", std::string(to_name(kPrecisionNames, state.precision.value_or(Precision::kFloat32))));
  add("step", state.step);
  add("data", store_data(state));
  add("run_id", state.run_id);
  add("results_before", state.results_before ? Value(*state.results_before) : Value());
  if (state.score) add("score", store_score(*state.score));
  const RunSettings& settings = state.settings;
  add("schedule", Value::Dict{{"lr", settings.lr.value_or(0)}, {"warmup", settings.warmup_steps.value_or(0)}});
  add("split",
      Value::Dict{
          {"batch_size", settings.batch_size}, {"chosen_for", settings.batch_chosen_for}, {"stages", settings.stages}});
  if (const Json tuning = settings.tuning.changed(); !tuning.empty()) add("tuning", to_value(tuning));
  if (settings.lora) {
    description.at(0) = {"format_version", kLoraCheckpointVersion};
    add("lora", describe_lora(*settings.lora));
  }
  if (const auto& data = state.training_data)
    add("training_data", Value::Dict{{"digest", data->digest}, {"probes", store_counts(data->probes)}});

  Value::Dict checkpoint{{"epoch", state.position.epoch}, {"name", run_name}, {"state_dict", std::move(weights)}};
  if (state.average.is<Value::Dict>()) checkpoint.push_back({"state_dict_ema", state.average});
  if (state.has_optimizer()) checkpoint.push_back({"optimizer", state.optimizer});
  if (state.scaler.is<Value::Dict>()) checkpoint.push_back({"scaler", state.scaler});
  checkpoint.push_back({"diptych", std::move(description)});
  return checkpoint;
}

Value make_model_file(const std::string& run_name, const ParameterStore& parameters, Value::Dict description) {
  return Value::Dict{{"name", run_name},
                     {"state_dict", saved_weights(parameters, {}, parameters.buffers())},
                     {"diptych", std::move(description)}};
}

TrainingState read_training_state(const fs::path& path) {
  const Value checkpoint = read_tensor_file(path, Verify::kAllButTensors);
  return in_context("cannot resume " + path.string(), [&] { return parse(checkpoint); });
}

}  // namespace diptych
