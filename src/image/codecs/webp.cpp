#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace diptych {

Decoded decode_webp(std::string_view bytes) {
  const WebPData data{.bytes = reinterpret_cast<const uint8_t*>(bytes.data()), .size = bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data), &WebPDemuxDelete);
  WebPIterator frame{};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &frame) == 0)
    fail("cannot decode the WebP: it is truncated or damaged");

  // A frame may cover only part of the canvas; the rest is transparent.
  const bool alpha = frame.has_alpha != 0 || (WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0;
  Image image(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH), WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
              alpha ? ColorModel::kRgba : ColorModel::kRgb);
  uint8_t* corner = image.at(frame.x_offset, frame.y_offset);
  const auto decode_into = alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode_into(frame.fragment.bytes, frame.fragment.size, corner, image.pixels.data() + image.pixels.size() - corner,
                  static_cast<int>(image.row_bytes())) == nullptr) {
    fail("cannot decode the WebP: it is damaged");
  }

  WebPChunkIterator exif{};
  WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif);
  return {.image = std::move(image), .exif = std::string(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size)};
}

}  // namespace diptych
