#include "train/tuning/tuning.h"

#include <nlohmann/json.hpp>

namespace diptych {
namespace {

template <class Self, class Visit>
void for_each_option(Self& tuning, const Visit& visit) {
  visit("val_fraction", tuning.val_fraction);
  visit("mask_duplicates", tuning.masks_duplicates);
  visit("blends", tuning.blends);
  visit("image_layer_decay", tuning.image_layer_decay);
  visit("text_layer_decay", tuning.text_layer_decay);
  visit("wd_exclude", tuning.wd_exclude);
  visit("model_ema", tuning.averages);
  visit("model_ema_decay", tuning.average.decay);
  visit("model_ema_warmup", tuning.average.warms_up);
}

}  // namespace

Json Tuning::changed() const {
  Json defaults, own = Json::object();
  const Tuning plain;
  for_each_option(plain, [&](const char* key, const auto& value) { defaults[key] = value; });
  for_each_option(*this, [&](const char* key, const auto& value) {
    if (defaults[key] != Json(value)) own[key] = value;
  });
  return own;
}

Tuning Tuning::from(const Json& changed) try {
  Tuning tuning;
  for_each_option(tuning, [&](const char* key, auto& value) { value = changed.value(key, value); });
  return tuning;
} catch (const Json::exception& error) {
  fail("its entry 'tuning' is malformed: ", error.what());
}

}  // namespace diptych
