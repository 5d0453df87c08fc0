#include "train/best.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace diptych {
namespace {

// The default is first.
std::vector<std::string> metrics_of(const TrainOptions& options) {
  std::vector<std::string> keys;
  const bool validates = options.eval.has_pairs() && options.eval_frequency.validation > 0;
  if (options.task == TaskKind::kClassify) return validates ? std::vector<std::string>{"top1", "top5"} : keys;
  if (validates) keys = {"clip_val_loss"};
  for (const char* direction : {"image_to_text_", "text_to_image_"}) {
    for (const char* measure : {"R@1", "R@5", "R@10", "mean_rank", "median_rank"}) {
      if (validates) keys.push_back(concat(direction, measure));
    }
  }
  for (const auto& [set, address] :
       {std::pair{"imagenet", options.eval.imagenet_val}, {"imagenetv2", options.eval.imagenet_v2}}) {
    if (address.empty() || options.eval_frequency.zero_shot == 0) continue;
    for (const int k : {1, 5}) keys.push_back(concat(set, "-zeroshot-val-top", k));
  }
  return keys;
}

// Higher is better. NaN if there is none.
double score(const Json& metrics, const std::string& key) {
  if (!metrics.contains(key) || !metrics[key].is_number()) return NAN;
  return metrics[key].get<double>() * (key.ends_with("_loss") || key.ends_with("_rank") ? -1 : 1);
}

}  // namespace

std::string choose_metric(const TrainOptions& options) {
  const std::vector<std::string> keys = metrics_of(options);
  if (keys.empty()) fail_usage("--keep-best needs an evaluation, and their frequency is 0");
  if (options.best_metric == "auto") return keys[0];
  if (std::ranges::count(keys, options.best_metric) == 0)
    fail_usage("--keep-best: '", options.best_metric, "' is not one of ", join(keys));
  return options.best_metric;
}

bool is_best(const Json& metrics, const std::string& key, const fs::path& results) {
  const double own = score(metrics, key);
  const std::string text = fs::exists(results) ? read_file(results) : "";
  return std::isfinite(own) && std::ranges::none_of(split_lines(text), [&](std::string_view line) {
           return score(Json::parse(line, nullptr, /*allow_exceptions=*/false), key) >= own;
         });
}

}  // namespace diptych
