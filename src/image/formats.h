#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/names.h"

namespace diptych {

enum class ImageFormat : uint8_t { kJpeg, kPng, kWebp, kGif, kBmp, kTiff, kAvif, kHeic };
inline constexpr Names<ImageFormat, 8> kImageEndings{{{"jpg", ImageFormat::kJpeg},
                                                      {"png", ImageFormat::kPng},
                                                      {"webp", ImageFormat::kWebp},
                                                      {"gif", ImageFormat::kGif},
                                                      {"bmp", ImageFormat::kBmp},
                                                      {"tif", ImageFormat::kTiff},
                                                      {"avif", ImageFormat::kAvif},
                                                      {"heic", ImageFormat::kHeic}}};

// Of a file that starts with these kSignatureBytes. Empty for one that cannot be decoded.
constexpr size_t kSignatureBytes = 64;
std::optional<ImageFormat> format_of(std::string_view start);

// The same, but it fails, with the name of the format if that is known.
ImageFormat require_format(std::string_view start);

}  // namespace diptych
