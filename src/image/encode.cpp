#include "image/encode.h"

// jpeglib.h needs FILE.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
// clang-format on
#include <png.h>
#include <webp/encode.h>

#include <algorithm>
#include <memory>

#include "base/bytes.h"
#include "image/resize.h"

namespace diptych {

std::string encode_bmp(const Image& rgb) {
  constexpr uint32_t kHeaderBytes = 26;
  const size_t stride = (rgb.row_bytes() + 3) / 4 * 4;
  const size_t size = kHeaderBytes + stride * rgb.height;
  std::string file = "BM";
  append_numbers(file, static_cast<uint32_t>(size), uint32_t{0}, kHeaderBytes);
  append_numbers(file, uint32_t{12}, static_cast<uint16_t>(rgb.width), static_cast<uint16_t>(rgb.height), uint16_t{1},
                 uint16_t{24});
  file.resize(size);
  for (int y = 0; y < rgb.height; ++y) {
    char* out = &file[size - (y + 1) * stride];  // Bottom row first, and blue first.
    const uint8_t* in = rgb.at(0, y);
    for (size_t i = 0; i < rgb.row_bytes(); i += 3) {
      for (size_t c = 0; c < 3; ++c) out[i + c] = static_cast<char>(in[i + 2 - c]);
    }
  }
  return file;
}

std::string encode_png(const Image& rgb) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(rgb.width),
                .height = static_cast<png_uint_32>(rgb.height),
                .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, rgb.pixels.data(), 0, nullptr) == 0)
    fail("cannot write a PNG: ", png.message);
  file.resize(size);
  return file;
}

std::string encode_jpeg(const Image& rgb) {
  constexpr int kQuality = 95;
  if (std::max(rgb.width, rgb.height) > JPEG_MAX_DIMENSION)
    fail("cannot write a JPEG of ", rgb.width, "x", rgb.height, " pixels");
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = [](j_common_ptr) { throw std::bad_alloc(); };  // Nothing else can go wrong with these settings.
  jpeg_create_compress(&info);
  const std::unique_ptr<jpeg_compress_struct, decltype(&jpeg_destroy_compress)> ends(&info, &jpeg_destroy_compress);
  unsigned char* bytes = nullptr;
  size_t size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = rgb.width;
  info.image_height = rgb.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, kQuality, TRUE);
  jpeg_start_compress(&info, TRUE);
  for (int y = 0; y < rgb.height; ++y) {
    auto* row = const_cast<uint8_t*>(rgb.at(0, y));
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  const std::unique_ptr<void, decltype(&std::free)> owner(bytes, &std::free);
  return {bytes, bytes + size};
}

std::string encode_webp(const Image& rgb) {
  constexpr float kQuality = 80;
  uint8_t* bytes = nullptr;
  const size_t size =
      WebPEncodeRGB(rgb.pixels.data(), rgb.width, rgb.height, static_cast<int>(rgb.row_bytes()), kQuality, &bytes);
  const std::unique_ptr<void, decltype(&WebPFree)> owner(bytes, &WebPFree);
  if (size == 0) fail("cannot write a WebP of ", rgb.width, "x", rgb.height, " pixels");
  return {bytes, bytes + size};
}

std::string encode_thumbnail(const Image& rgb, int longest_side) {
  const int64_t longest = std::max({rgb.width, rgb.height, longest_side});
  const auto shrunk = [&](int64_t side) {
    return static_cast<int>(std::max<int64_t>(1, side * longest_side / longest));
  };
  const Size size{shrunk(rgb.width), shrunk(rgb.height)};
  return encode_webp(resize(rgb, rgb.bounds(), size, {0, 0, size.width, size.height}, Filter::kBicubic));
}

}  // namespace diptych
