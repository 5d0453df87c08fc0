#include "train/checkpoints/best.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace diptych {
namespace {

// The mean of R@1, R@5 and R@10 in both directions. It follows from the results, and is not one of them.
constexpr const char* kMeanRecall = "mean_recall";

Json with_mean_recall(Json metrics) {
  double sum = 0;
  for (const auto& metric : metrics.items())
    sum += metric.key().find("_R@") != std::string::npos ? metric.value().get<double>() : 0;
  if (metrics.contains("image_to_text_R@1"))
    metrics[kMeanRecall] = std::round(sum / 6 * 1e12) / 1e12;  // So that ties are ties.
  return metrics;
}

// The default is first.
std::vector<std::string> metrics_of(const SetupOptions& options, TaskKind task, bool has_validation) {
  std::vector<std::string> keys;
  const bool validates = has_validation && options.eval_frequency.validation > 0;
  if (task == TaskKind::kClassify) return validates ? std::vector<std::string>{"top1", "top5", "loss"} : keys;
  if (validates && options.labels_as_prompts) {
    keys = {"zeroshot-top1", "zeroshot-top5"};
  } else if (validates) {
    keys = {kMeanRecall};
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

// On a few dozen samples ties are common, and the model that has trained for longer is then the better bet. The start
// has to be beaten.
bool is_better(const Score& score, const Score& best) {
  const auto progress = [](const Trial& trial) { return static_cast<double>(trial.epoch) * trial.blend; };
  if (score.value == best.value) return best.own.epoch > 0 && progress(score.own) > progress(best.own);
  return lower_is_better(score.measure) == (score.value < best.value);
}

}  // namespace

std::string choose_metric(const SetupOptions& options, TaskKind task, bool has_validation, const std::string& earlier) {
  const std::vector<std::string> keys = metrics_of(options, task, has_validation);
  if (keys.empty()) fail_usage("--keep-best needs an evaluation, and their frequency is 0");
  if (options.best_metric == "auto") return std::ranges::count(keys, earlier) > 0 ? earlier : keys[0];
  if (std::ranges::count(keys, options.best_metric) == 0)
    fail_usage("--keep-best: '", options.best_metric, "' is not one of ", join(keys));
  return options.best_metric;
}

std::optional<Score> score_of(const Json& metrics, const Criterion& criterion) {
  const auto& [key, batch_size, data] = criterion;
  const Json all = with_mean_recall(metrics);
  if (!all.contains(key) || !std::isfinite(all[key].get<double>())) return std::nullopt;
  const std::string batch = key == "clip_val_loss" ? concat(" at batch ", batch_size) : "";
  Score score{key + batch, all[key].get<double>(), data};
  score.own.metrics = all;
  return score;
}

std::vector<double> outcomes_of(const report::Findings& findings, const std::string& key) {
  if (key == kMeanRecall) return findings.recalls;
  std::vector<double> outcomes;
  for (const report::Predictions& set : findings.sets) {
    if (key != set.key + "top1") continue;
    for (const report::Prediction& row : set.rows) outcomes.push_back(row.guess == row.label ? 1 : 0);
  }
  return outcomes;
}

bool beats_best(Score& score, const CheckpointFolder& folder) {
  if (score.own.epoch == 0) score.start = score.own;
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
  if (!score.start) score.start = best->start;
  if (is_better(score, *best)) {
    if (!best->data) folder.set_aside({folder.best()}, "best.pt may have been chosen on other data");
    return true;
  }
  log::info("best.pt stays, with a ", best->measure, " of ", best->value);
  return false;
}

}  // namespace diptych
