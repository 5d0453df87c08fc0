#include <png.h>

#include <algorithm>
#include <csetjmp>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace diptych {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, on_read);
  }
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  Decoded decode(PixelMode mode) {
    guarded([&] { png_read_info(png_, info_); });
    const int type = png_get_color_type(png_, info_);
    const int depth = png_get_bit_depth(png_, info_);
    const bool clip_gray = mode == PixelMode::kRaw && type == PNG_COLOR_TYPE_GRAY && depth == 16;
    guarded([&] {
      if (type == PNG_COLOR_TYPE_PALETTE) png_set_palette_to_rgb(png_);
      // Expanding low-bit grey does not apply a colour key, and neither does Pillow.
      if (type == PNG_COLOR_TYPE_GRAY && depth < 8) png_set_expand_gray_1_2_4_to_8(png_);
      if (mode == PixelMode::kAsSeen) png_set_tRNS_to_alpha(png_);
      if (!clip_gray) png_set_strip_16(png_);
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });

    constexpr std::array kByBytes{ColorModel::kGray, ColorModel::kGrayAlpha, ColorModel::kRgb, ColorModel::kRgba};
    Image image(png_get_image_width(png_, info_), png_get_image_height(png_, info_),
                kByBytes.at(clip_gray ? 1 : png_get_channels(png_, info_) - 1));
    std::vector<png_bytep> rows(image.height);
    for (int y = 0; y < image.height; ++y) rows[y] = image.at(0, y);
    guarded([&] { png_read_image(png_, rows.data()); });
    if (clip_gray) image = clipped(image);
    image.indexed = type == PNG_COLOR_TYPE_PALETTE || depth == 1;
    return {.image = std::move(image), .exif = exif()};
  }

 private:
  // libpng leaves `work` by longjmp, so `work` holds nothing with a destructor.
  template <class Work>
  void guarded(const Work& work) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("cannot decode the PNG: ", message_.data());
    work();
  }

  // `wide` holds the high and the low byte of each grey value.
  static Image clipped(const Image& wide) {
    Image gray(wide.width, wide.height, ColorModel::kGray);
    for (size_t i = 0; i < gray.pixels.size(); ++i) {
      gray.pixels[i] = wide.pixels[2 * i] != 0 ? 255 : wide.pixels[2 * i + 1];
    }
    return gray;
  }

  std::string exif() const {
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    return png_get_eXIf_1(png_, info_, &size, &data) != 0 ? std::string(data, data + size) : std::string();
  }

  static void on_read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
  }

  static void on_error(png_structp png, png_const_charp reason) {
    auto& message = static_cast<PngDecoder*>(png_get_error_ptr(png))->message_;
    std::string_view(reason).copy(message.data(), message.size() - 1);
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(std::string_view bytes, PixelMode mode) { return PngDecoder(bytes).decode(mode); }

}  // namespace diptych
