#include "train/checkpoints/best.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace diptych {
namespace {

// The default is first.
std::vector<std::string> metrics_of(const SetupOptions& options, TaskKind task) {
  std::vector<std::string> keys;
  const bool validates = options.eval.has_pairs() && options.eval_frequency.validation > 0;
  if (task == TaskKind::kClassify) return validates ? std::vector<std::string>{"top1", "top5", "loss"} : keys;
  if (validates && options.labels_as_prompts) {
    keys = {"zeroshot-top1", "zeroshot-top5"};
  } else if (validates) {
    for (const char* direction : {"text_to_image_", "image_to_text_"}) {
      for (const char* measure : {"mean_rank", "median_rank", "R@1", "R@5", "R@10"})
        keys.push_back(concat(direction, measure));
    }
    keys.insert(keys.end(), {"clip_val_loss", "val_generative_loss"});
  }
  for (const auto& [set, address] :
       {std::pair{"imagenet", options.eval.imagenet_val}, {"imagenetv2", options.eval.imagenet_v2}}) {
    if (address.empty() || options.eval_frequency.zero_shot == 0) continue;
    for (const int k : {1, 5}) keys.push_back(concat(set, "-zeroshot-val-top", k));
  }
  return keys;
}

bool lower_is_better(const std::string& measure) {
  return measure.find("loss") != std::string::npos || measure.find("_rank") != std::string::npos;
}

}  // namespace

std::string choose_metric(const SetupOptions& options, TaskKind task) {
  const std::vector<std::string> keys = metrics_of(options, task);
  if (keys.empty()) fail_usage("--keep-best needs an evaluation, and their frequency is 0");
  if (options.best_metric == "auto") return keys[0];
  if (std::ranges::count(keys, options.best_metric) == 0)
    fail_usage("--keep-best: '", options.best_metric, "' is not one of ", join(keys));
  return options.best_metric;
}

std::optional<Score> score_of(const Json& metrics, const Criterion& criterion) {
  const auto& [key, batch_size, data] = criterion;
  if (!metrics.contains(key) || !std::isfinite(metrics[key].get<double>())) return std::nullopt;
  const std::string batch = key == "clip_val_loss" ? concat(" at batch ", batch_size) : "";
  return Score{key + batch, metrics[key].get<double>(), data};
}

bool beats_best(const Score& score, const CheckpointFolder& folder) {
  if (!fs::exists(folder.best())) return true;
  const std::optional<Score> best = state_in(folder.best()).value_or(TrainingState()).score;
  if (!best || best->measure != score.measure) {
    folder.set_aside({folder.best()}, concat("best.pt was not chosen by ", score.measure));
    return true;
  }
  if (best->data && best->data != score.data) {
    folder.set_aside({folder.best()}, "best.pt was chosen on other data");
    return true;
  }
  if (lower_is_better(score.measure) ? score.value < best->value : score.value > best->value) {
    if (!best->data) folder.set_aside({folder.best()}, "best.pt may have been chosen on other data");
    return true;
  }
  log::info("best.pt stays, with a ", best->measure, " of ", best->value);
  return false;
}

}  // namespace diptych
