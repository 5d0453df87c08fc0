#include <array>

#include "image/policy.h"

// The order within each table decides what a resumed run draws, so it never changes. NOTICE gives their sources.
namespace diptych {
namespace {

using Table = std::array<std::pair<PolicyStep, PolicyStep>, 25>;

// The ImageNet policy of the AutoAugment paper.
constexpr Table kOriginal{{
    {{"PosterizeOriginal", 0.4, 8}, {"Rotate", 0.6, 9}},
    {{"Solarize", 0.6, 5}, {"AutoContrast", 0.6, 5}},
    {{"Equalize", 0.8, 8}, {"Equalize", 0.6, 3}},
    {{"PosterizeOriginal", 0.6, 7}, {"PosterizeOriginal", 0.6, 6}},
    {{"Equalize", 0.4, 7}, {"Solarize", 0.2, 4}},
    {{"Equalize", 0.4, 4}, {"Rotate", 0.8, 8}},
    {{"Solarize", 0.6, 3}, {"Equalize", 0.6, 7}},
    {{"PosterizeOriginal", 0.8, 5}, {"Equalize", 1.0, 2}},
    {{"Rotate", 0.2, 3}, {"Solarize", 0.6, 8}},
    {{"Equalize", 0.6, 8}, {"PosterizeOriginal", 0.4, 6}},
    {{"Rotate", 0.8, 8}, {"Color", 0.4, 0}},
    {{"Rotate", 0.4, 9}, {"Equalize", 0.6, 2}},
    {{"Equalize", 0.0, 7}, {"Equalize", 0.8, 8}},
    {{"Invert", 0.6, 4}, {"Equalize", 1.0, 8}},
    {{"Color", 0.6, 4}, {"Contrast", 1.0, 8}},
    {{"Rotate", 0.8, 8}, {"Color", 1.0, 2}},
    {{"Color", 0.8, 8}, {"Solarize", 0.8, 7}},
    {{"Sharpness", 0.4, 7}, {"Invert", 0.6, 8}},
    {{"ShearX", 0.6, 5}, {"Equalize", 1.0, 9}},
    {{"Color", 0.4, 0}, {"Equalize", 0.6, 3}},
    {{"Equalize", 0.4, 7}, {"Solarize", 0.2, 4}},
    {{"Solarize", 0.6, 5}, {"AutoContrast", 0.6, 5}},
    {{"Invert", 0.6, 4}, {"Equalize", 1.0, 8}},
    {{"Color", 0.6, 4}, {"Contrast", 1.0, 8}},
    {{"Equalize", 0.8, 8}, {"Equalize", 0.6, 3}},
}};

// The policy that EfficientNet was trained with.
constexpr Table kV0{{
    {{"Equalize", 0.8, 1}, {"ShearY", 0.8, 4}},        {{"Color", 0.4, 9}, {"Equalize", 0.6, 3}},
    {{"Color", 0.4, 1}, {"Rotate", 0.6, 8}},           {{"Solarize", 0.8, 3}, {"Equalize", 0.4, 7}},
    {{"Solarize", 0.4, 2}, {"Solarize", 0.6, 2}},      {{"Color", 0.2, 0}, {"Equalize", 0.8, 8}},
    {{"Equalize", 0.4, 8}, {"SolarizeAdd", 0.8, 3}},   {{"ShearX", 0.2, 9}, {"Rotate", 0.6, 8}},
    {{"Color", 0.6, 1}, {"Equalize", 1.0, 2}},         {{"Invert", 0.4, 9}, {"Rotate", 0.6, 0}},
    {{"Equalize", 1.0, 9}, {"ShearY", 0.6, 3}},        {{"Color", 0.4, 7}, {"Equalize", 0.6, 0}},
    {{"Posterize", 0.4, 6}, {"AutoContrast", 0.4, 7}}, {{"Solarize", 0.6, 8}, {"Color", 0.6, 9}},
    {{"Solarize", 0.2, 4}, {"Rotate", 0.8, 9}},        {{"Rotate", 1.0, 7}, {"TranslateYRel", 0.8, 9}},
    {{"ShearX", 0.0, 0}, {"Solarize", 0.8, 4}},        {{"ShearY", 0.8, 0}, {"Color", 0.6, 4}},
    {{"Color", 1.0, 0}, {"Rotate", 0.6, 2}},           {{"Equalize", 0.8, 4}, {"Equalize", 0.0, 8}},
    {{"Equalize", 1.0, 4}, {"AutoContrast", 0.6, 2}},  {{"ShearY", 0.4, 7}, {"SolarizeAdd", 0.6, 7}},
    {{"Posterize", 0.8, 2}, {"Solarize", 0.6, 10}},    {{"Solarize", 0.6, 8}, {"Equalize", 0.6, 1}},
    {{"Color", 0.8, 6}, {"Rotate", 0.4, 5}},
}};

constexpr std::array<std::string_view, 15> kPlain{
    "AutoContrast", "Equalize",   "Invert",    "Rotate", "Posterize", "Solarize",      "SolarizeAdd",  "Color",
    "Contrast",     "Brightness", "Sharpness", "ShearX", "ShearY",    "TranslateXRel", "TranslateYRel"};

constexpr std::array<std::string_view, 15> kIncreasing{"AutoContrast",
                                                       "Equalize",
                                                       "Invert",
                                                       "Rotate",
                                                       "PosterizeIncreasing",
                                                       "SolarizeIncreasing",
                                                       "SolarizeAdd",
                                                       "ColorIncreasing",
                                                       "ContrastIncreasing",
                                                       "BrightnessIncreasing",
                                                       "SharpnessIncreasing",
                                                       "ShearX",
                                                       "ShearY",
                                                       "TranslateXRel",
                                                       "TranslateYRel"};

}  // namespace

std::vector<std::vector<PolicyStep>> auto_augment_sequences(std::string_view name) {
  const bool increasing = name.ends_with('r');  // The two variants differ only in how they posterize.
  if (increasing) name.remove_suffix(1);
  std::vector<std::vector<PolicyStep>> sequences;
  if (name != "original" && name != "v0") return sequences;
  for (const auto& [first, second] : name == "v0" ? kV0 : kOriginal) {
    for (PolicyStep& step : sequences.emplace_back(std::vector{first, second})) {
      if (increasing && step.operation.starts_with("Posterize")) step.operation = "PosterizeIncreasing";
    }
  }
  return sequences;
}

std::span<const std::string_view> rand_augment_operations(bool increasing) { return increasing ? kIncreasing : kPlain; }

}  // namespace diptych
