#pragma once

#include <string>

#include "image/image.h"

namespace diptych {

// An RGB image as a BMP file, which is the cheapest to decode again. Each side must be below 65,536.
std::string encode_bmp(const Image& rgb);

std::string encode_png(const Image& rgb);

// At quality 95, as img2dataset stores photos.
std::string encode_jpeg(const Image& rgb);

// With loss, for looking at. Each side must be below 16,384.
std::string encode_webp(const Image& rgb);

// The same, after shrinking it to that longest side.
std::string encode_thumbnail(const Image& rgb, int longest_side);

}  // namespace diptych
