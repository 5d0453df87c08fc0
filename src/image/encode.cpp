#include "image/encode.h"

#include "base/bytes.h"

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

}  // namespace diptych
