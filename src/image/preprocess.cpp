#include "image/preprocess.h"

#include <algorithm>
#include <cmath>

#include "image/resize.h"

namespace diptych {
namespace {

// A sliver's long side can outgrow an int when its short side is enlarged.
int to_length(double length) { return static_cast<int>(std::clamp(length, 1.0, 1e9)); }

// Halves go to the even neighbour, here and below, as with Python's `round`.
Size divided(Size size, double ratio) {
  return {to_length(std::nearbyint(size.width / ratio)), to_length(std::nearbyint(size.height / ratio))};
}

// What the resize aims at, so that the centre crop keeps its share of each side.
Size size_before_crop(const PreprocessConfig& config) {
  return {to_length(config.size.width / config.crop_fraction), to_length(config.size.height / config.crop_fraction)};
}

Size scaled_size(Size in, const PreprocessConfig& config) {
  const Size target = size_before_crop(config);
  const double across = static_cast<double>(in.width) / target.width;
  const double down = static_cast<double>(in.height) / target.height;
  if (config.resize_mode == ResizeMode::kSquash) return target;
  if (config.resize_mode == ResizeMode::kLongest) return divided(in, std::max(across, down));
  if (target.width != target.height) return divided(in, std::min(across, down));
  const auto [shorter, longer] = std::minmax(in.width, in.height);
  const int side = to_length(static_cast<double>(target.width) * longer / shorter);
  return in.width < in.height ? Size{target.width, side} : Size{side, target.height};
}

Filter filter_for(const PreprocessConfig& config) {
  const Size target = size_before_crop(config);
  if (config.resize_mode == ResizeMode::kShortest && target.width != target.height) {
    // On the way to a non-square centre crop the setting is ignored: open_clip is bicubic, and timm bilinear.
    return config.crop_fraction == 1 ? Filter::kBicubic : Filter::kBilinear;
  }
  return config.interpolation == Interpolation::kBilinear ? Filter::kBilinear : Filter::kBicubic;
}

Rect centre_window(Size scaled, Size target, bool rounds_down) {
  const Size size{std::min(scaled.width, target.width), std::min(scaled.height, target.height)};
  const auto margin = [&](int spare) {
    return rounds_down ? spare / 2 : static_cast<int>(std::nearbyint(spare / 2.0));
  };
  return {margin(scaled.width - size.width), margin(scaled.height - size.height), size.width, size.height};
}

Image padded(Image image, Size size, uint8_t fill) {
  if (image.size() == size) return image;
  Image out(size.width, size.height, image.model);
  std::ranges::fill(out.pixels, fill);
  for (int y = 0; y < image.height; ++y) {
    std::copy_n(image.at(0, y), image.row_bytes(),
                out.at((size.width - image.width) / 2, (size.height - image.height) / 2 + y));
  }
  return out;
}

}  // namespace

// Transformers finds the scale by bisection, and its last step decides between two sizes now and then.
PreprocessConfig at_own_shape(PreprocessConfig config, Size image) {
  constexpr double kPrecision = 1e-5;
  const int patch = config.flexible_patch;
  if (patch == 0) return config;
  const int most = (config.size.width / patch) * (config.size.height / patch);
  const auto patches = [&](int side, double scale) { return std::max(1.0, std::ceil(side * scale / patch)); };
  double low = kPrecision / 10;
  for (double high = 100; high - low >= kPrecision;) {
    const double scale = (low + high) / 2;
    (patches(image.width, scale) * patches(image.height, scale) <= most ? low : high) = scale;
  }
  const int across = std::min(to_length(patches(image.width, low)), most);
  config.size = {across * patch, std::min(to_length(patches(image.height, low)), most / across) * patch};
  config.resize_mode = ResizeMode::kSquash;
  config.crop_fraction = 1;
  return config;
}

Image preprocess(const Image& image, const PreprocessConfig& config) {
  const Size scaled = scaled_size(image.size(), config);
  Image resized = resize(image, image.bounds(), scaled, centre_window(scaled, config.size, config.crop_rounds_down),
                         filter_for(config));
  return to_rgb(padded(std::move(resized), config.size, config.fill_color));
}

}  // namespace diptych
