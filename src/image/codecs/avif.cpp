#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

#ifdef DIPTYCH_NO_AVIF

diptych::Decoded diptych::decode_avif(std::string_view /*bytes*/, PixelMode /*mode*/) {
  fail("its format is AVIF, and this program was built without libavif");
}

#else

#include <avif/avif.h>

namespace diptych {
namespace {

void check(avifResult result) {
  if (result != AVIF_RESULT_OK) fail("cannot decode the AVIF: ", ascii_lower(avifResultToString(result)));
}

// AVIF says how to turn a picture in boxes of its own, and its EXIF orientation does not count.
Image turned(Image image, const avifImage& file) {
  constexpr std::array kQuarterTurnsLeft{1, 8, 3, 6};
  if ((file.transformFlags & AVIF_TRANSFORM_IROT) != 0)
    image = upright(std::move(image), kQuarterTurnsLeft[file.irot.angle % 4]);
  if ((file.transformFlags & AVIF_TRANSFORM_IMIR) == 0) return image;
  const auto [is_left_to_right] = file.imir;  // The member's name differs between versions.
  return upright(std::move(image), is_left_to_right != 0 ? 2 : 4);
}

}  // namespace

Decoded decode_avif(std::string_view bytes, PixelMode mode) {
  const std::unique_ptr<avifDecoder, decltype(&avifDecoderDestroy)> decoder(avifDecoderCreate(), &avifDecoderDestroy);
  if (!decoder) throw std::bad_alloc();
  decoder->strictFlags = AVIF_STRICT_DISABLED;  // As in browsers.
  decoder->ignoreExif = decoder->ignoreXMP = AVIF_TRUE;
  decoder->imageSizeLimit = kMaxImagePixels;
  check(avifDecoderSetIOMemory(decoder.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  check(avifDecoderParse(decoder.get()));
  check(avifDecoderNextImage(decoder.get()));

  const avifImage& file = *decoder->image;
  Image image(file.width, file.height, file.alphaPlane != nullptr ? ColorModel::kRgba : ColorModel::kRgb);
  avifRGBImage rgb{};
  avifRGBImageSetDefaults(&rgb, &file);
  rgb.depth = 8;
  rgb.format = image.has_alpha() ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
  rgb.pixels = image.pixels.data();
  rgb.rowBytes = static_cast<uint32_t>(image.row_bytes());
  check(avifImageYUVToRGB(&file, &rgb));
  return {mode == PixelMode::kRaw ? std::move(image) : turned(std::move(image), file)};
}

}  // namespace diptych

#endif
