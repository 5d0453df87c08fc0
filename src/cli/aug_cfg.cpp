#include <algorithm>
#include <cmath>
#include <span>

#include "base/log.h"
#include "cli/train_flags.h"
#include "image/policy.h"

namespace diptych::cli {
namespace {

constexpr std::array<std::string_view, 8> kClipKeys{"scale",           "ratio",    "color_jitter", "color_jitter_prob",
                                                    "gray_scale_prob", "use_timm", "re_prob",      "re_count"};
constexpr std::array<std::string_view, 8> kClassifierKeys{"scale",        "ratio",   "hflip",   "color_jitter",
                                                          "auto_augment", "re_prob", "re_mode", "re_count"};
constexpr double kMostErasures = 1000;

using Numbers = std::vector<double>;

// A number, a truth value, or a tuple or list of numbers. None gives no numbers.
Numbers parse_literal(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {text == "True" ? 1.0 : 0.0};
  if ((text.starts_with('(') && text.ends_with(')')) || (text.starts_with('[') && text.ends_with(']')))
    text = text.substr(1, text.size() - 2);
  Numbers numbers;
  for (const std::string_view part : split(text, ",")) {
    if (!trim(part).empty()) parse_word(std::string(trim(part)), kNotNegative, numbers.emplace_back());
  }
  return numbers;
}

// A string, with or without quotes. None gives an empty one.
std::string parse_text(const std::string& text) {
  if (text == "None") return "";
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

class Settings {
 public:
  Settings(const Words& words, std::span<const std::string_view> keys) {
    for (const std::string& word : words) {
      if (word.empty()) continue;
      const std::string key = word.substr(0, word.find('='));
      if (key == word) fail("'", word, "' is not key=value. Quote a tuple, as in 'scale=(0.4, 1.0)'.");
      if (std::ranges::count(keys, key) == 0) fail("unknown key '", key, "'. The keys are ", join(keys), ".");
      const std::string value = word.substr(key.size() + 1);
      if (key == "auto_augment" || key == "re_mode") {
        texts_[key] = parse_text(value);
      } else {
        values_[key] = in_context(key, [&] { return parse_literal(value); });
      }
    }
  }

  Numbers list(const std::string& key) const { return values_.contains(key) ? values_.at(key) : Numbers(); }

  std::string text(const std::string& key) const { return texts_.contains(key) ? texts_.at(key) : ""; }

  double probability(const std::string& key, double unset = 0) const {
    const Numbers numbers = list(key);
    if (numbers.size() > 1 || (!numbers.empty() && numbers[0] > 1)) fail(key, " must be one number from 0 to 1");
    return numbers.empty() ? unset : numbers[0];
  }

  void read_range(const std::string& key, std::array<double, 2>& range) const {
    const Numbers numbers = list(key);
    if (numbers.empty()) return;
    if (numbers.size() != 2 || numbers[0] <= 0 || numbers[0] > numbers[1]) fail(key, " must be (low, high), above 0");
    range = {numbers[0], numbers[1]};
  }

  void warn_of_unused(std::initializer_list<const char*> keys, const char* reason) const {
    for (const char* key : keys) {
      if (!list(key).empty()) log::warning("--aug-cfg ", key, " has no effect ", reason, ", as in open_clip");
    }
  }

 private:
  std::map<std::string, Numbers> values_;
  std::map<std::string, std::string> texts_;
};

void read_open_clip_settings(const Settings& settings, AugmentConfig& config) {
  settings.warn_of_unused({"ratio", "re_prob", "re_count"}, "without use_timm=True");
  config.gray_scale_prob = settings.probability("gray_scale_prob");
  config.color_jitter_prob = settings.probability("color_jitter_prob");
  const Numbers jitter = settings.list("color_jitter");
  if (config.color_jitter_prob == 0) {
    settings.warn_of_unused({"color_jitter"}, "without color_jitter_prob");
  } else if (jitter.size() != 4) {
    fail("color_jitter_prob needs color_jitter=(brightness, contrast, saturation, hue)");
  } else {
    std::ranges::copy(jitter, config.color_jitter.begin());
  }
}

void read_erasing(const Settings& settings, AugmentConfig& config) {
  config.erase_prob = settings.probability("re_prob");
  const std::string mode = settings.text("re_mode");
  if (!mode.empty()) config.erase_mode = in_context("re_mode", [&] { return from_name(kEraseModeNames, mode); });
  const Numbers count = settings.list("re_count");
  if (count.empty()) return;
  if (count.size() > 1 || count[0] != std::floor(count[0]) || count[0] > kMostErasures) {
    fail("re_count must be a whole number up to ", kMostErasures);
  }
  config.erase_count = std::max<int64_t>(1, std::lround(count[0]));  // timm takes 0 for 1.
}

void read_timm_settings(const Settings& settings, AugmentConfig& config) {
  read_erasing(settings, config);
  settings.warn_of_unused({"color_jitter_prob", "gray_scale_prob"}, "with use_timm=True");
  settings.read_range("ratio", config.ratio);
  config.use_model_interpolation = true;
  Numbers jitter = settings.list("color_jitter");
  if (jitter.size() == 1) jitter.resize(3, jitter[0]);
  if (jitter.size() == 2 || jitter.size() > 4) fail("color_jitter must be one, three or four numbers");
  std::ranges::copy(jitter, config.color_jitter.begin());
  config.color_jitter_prob = jitter.empty() ? 0 : 1;
}

void read_classifier_settings(const Settings& settings, AugmentConfig& config) {
  read_timm_settings(settings, config);
  config.flip_prob = settings.probability("hflip", 0.5);
  const std::string policy = settings.text("auto_augment");
  if (policy.empty()) return;
  config.policy = in_context("auto_augment", [&] { return std::make_shared<const Policy>(policy); });
  if (config.color_jitter_prob > 0) log::warning("--aug-cfg color_jitter has no effect with auto_augment, as in timm");
}

}  // namespace

AugmentConfig parse_aug_cfg(const Words& words, bool for_classifier) {
  const Settings settings(words, for_classifier ? kClassifierKeys : kClipKeys);
  AugmentConfig config;
  if (for_classifier) config.scale = {0.08, 1};
  settings.read_range("scale", config.scale);
  if (for_classifier) {
    read_classifier_settings(settings, config);
  } else {
    (settings.probability("use_timm") > 0 ? read_timm_settings : read_open_clip_settings)(settings, config);
  }
  if (config.color_jitter[3] > 0.5) fail("the hue of color_jitter must be at most 0.5");
  return config;
}

}  // namespace diptych::cli
