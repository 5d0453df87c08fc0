#pragma once

#include <array>

#include "base/names.h"
#include "image/image.h"

namespace diptych {

enum class Interpolation : uint8_t { kBicubic, kBilinear, kRandom };
inline constexpr Names<Interpolation, 3> kInterpolationNames{
    {{"bicubic", Interpolation::kBicubic}, {"bilinear", Interpolation::kBilinear}, {"random", Interpolation::kRandom}}};

enum class ResizeMode : uint8_t { kShortest, kLongest, kSquash };
inline constexpr Names<ResizeMode, 3> kResizeModeNames{
    {{"shortest", ResizeMode::kShortest}, {"longest", ResizeMode::kLongest}, {"squash", ResizeMode::kSquash}}};

// How a model wants its pixels: open_clip's `preprocess_cfg`, with OpenAI's statistics as the default.
struct PreprocessConfig {
  Size size{224, 224};
  std::array<double, 3> mean{0.48145466, 0.4578275, 0.40821073};
  std::array<double, 3> std{0.26862954, 0.26130258, 0.27577711};
  Interpolation interpolation = Interpolation::kBicubic;
  ResizeMode resize_mode = ResizeMode::kShortest;
  uint8_t fill_color = 0;
  double crop_fraction = 1;       // timm's `crop_pct`: the share of each side that is kept after the resize.
  bool crop_rounds_down = false;  // An odd margin, as Transformers does. torchvision rounds it to the even side.

  // Unless this is 0, each image keeps its shape: see `at_own_shape`. It follows from the model, and is not stored.
  int flexible_patch = 0;
};

// NaFlex: the transform for an image that keeps its aspect ratio. Its size is the largest, in whole patches, that has
// no more of them than `config.size`. For other models it is `config`.
PreprocessConfig at_own_shape(PreprocessConfig config, Size image);

// open_clip's evaluation transform, up to the RGB bytes. The model normalises them.
Image preprocess(const Image& image, const PreprocessConfig& config);

}  // namespace diptych
