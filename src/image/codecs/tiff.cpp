#include <tiffio.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace diptych {
namespace {

// A header can ask for a tile of any size, however small the picture.
constexpr tmsize_t kLargestBuffer = tmsize_t{1} << 30;

// One of libtiff's "put" routines, for 16-bit grey. Its own keeps the high byte, where Pillow clips.
template <class Value>
void put_clipped(TIFFRGBAImage* /*reader*/, uint32_t* out, uint32_t /*x*/, uint32_t /*y*/, uint32_t width,
                 uint32_t height, int32_t skip_in, int32_t skip_out, unsigned char* bytes) {
  const auto* in = reinterpret_cast<const Value*>(bytes);
  for (uint32_t y = 0; y < height; ++y, in += skip_in, out += skip_out) {
    for (uint32_t x = 0; x < width; ++x) *out++ = 0xFF000000 | 0x010101 * std::clamp<int>(*in++, 0, 255);
  }
}

void narrow_as_pillow_does(TIFFRGBAImage& reader) {
  if (reader.bitspersample != 16) return;
  for (int value = 0; reader.Bitdepth16To8 != nullptr && value <= UINT16_MAX; ++value)
    reader.Bitdepth16To8[value] = static_cast<uint8_t>(value >> 8);
  if (reader.samplesperpixel != 1 || reader.photometric > PHOTOMETRIC_MINISBLACK) return;
  uint16_t format = 0;
  TIFFGetFieldDefaulted(reader.tif, TIFFTAG_SAMPLEFORMAT, &format);
  reader.put.contig = format == SAMPLEFORMAT_INT ? put_clipped<int16_t> : put_clipped<uint16_t>;
}

class TiffDecoder {
 public:
  explicit TiffDecoder(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   &TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_message, &message_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_message, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kLargestBuffer);
    tiff_.reset(TIFFClientOpenExt(
        "", "rm", this, on_read, on_read, on_seek, [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<TiffDecoder*>(self)->bytes_.size(); }, nullptr, nullptr,
        options.get()));
    check(tiff_ != nullptr);
  }
  TiffDecoder(const TiffDecoder&) = delete;
  TiffDecoder& operator=(const TiffDecoder&) = delete;

  Image decode(PixelMode mode) {
    const uint16_t alpha = hide_kind_of_alpha();
    TIFFRGBAImage reader{};
    check(TIFFRGBAImageBegin(&reader, tiff_.get(), /*stop on errors*/ 1, message_.data()) != 0);
    const std::unique_ptr<TIFFRGBAImage, decltype(&TIFFRGBAImageEnd)> ends(&reader, &TIFFRGBAImageEnd);
    if (mode == PixelMode::kRaw) narrow_as_pillow_does(reader);
    const int orientation = reader.req_orientation = reader.orientation;  // libtiff can flip, but cannot turn.
    Image image(reader.width, reader.height, ColorModel::kRgba);
    check(TIFFRGBAImageGet(&reader, reinterpret_cast<uint32_t*>(image.pixels.data()), reader.width, reader.height) !=
          0);
    if (alpha == EXTRASAMPLE_ASSOCALPHA) unpremultiply_alpha(image);
    if (alpha == EXTRASAMPLE_UNSPECIFIED) image = to_rgb(std::move(image));
    image = upright(std::move(image), orientation);
    image.indexed = reader.photometric == PHOTOMETRIC_PALETTE || reader.bitspersample == 1;
    return image;
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("cannot decode the TIFF: ", message_[0] != 0 ? message_.data() : "it is damaged");
  }

  // Returns the kind. libtiff would multiply colours by alpha, unless it thinks that this was done.
  uint16_t hide_kind_of_alpha() const {
    uint16_t count = 0;
    uint16_t* stored = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &stored) == 0 || count == 0)
      return EXTRASAMPLE_UNSPECIFIED;
    std::vector<uint16_t> kinds(stored, stored + count);
    const uint16_t kind = std::exchange(kinds[0], EXTRASAMPLE_ASSOCALPHA);
    TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, count, kinds.data());
    return kind;
  }

  static tmsize_t on_read(thandle_t handle, void* out, tmsize_t count) {
    auto& self = *static_cast<TiffDecoder*>(handle);
    const size_t got = self.bytes_.copy(static_cast<char*>(out), count, std::min(self.offset_, self.bytes_.size()));
    self.offset_ += got;
    return static_cast<tmsize_t>(got);
  }

  static toff_t on_seek(thandle_t handle, toff_t offset, int from) {
    auto& self = *static_cast<TiffDecoder*>(handle);
    return self.offset_ = offset + (from == SEEK_SET ? 0 : from == SEEK_CUR ? self.offset_ : self.bytes_.size());
  }

  using Message = std::array<char, 1024>;  // The size that libtiff asks for.

  static int on_message(TIFF* /*tiff*/, void* place, const char* /*module*/, const char* format, va_list arguments) {
    if (auto* message = static_cast<Message*>(place))
      std::vsnprintf(message->data(), message->size(), format, arguments);
    return 1;
  }

  std::string_view bytes_;
  size_t offset_ = 0;
  Message message_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, &TIFFClose};
};

}  // namespace

Decoded decode_tiff(std::string_view bytes, PixelMode mode) { return {TiffDecoder(bytes).decode(mode)}; }

}  // namespace diptych
