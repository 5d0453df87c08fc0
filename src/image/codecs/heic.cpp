#include <algorithm>
#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

#ifdef DIPTYCH_NO_HEIF

diptych::Decoded diptych::decode_heic(std::string_view /*bytes*/) {
  fail("its format is HEIC, and this program was built without libheif. Install libheif-dev and build it again.");
}

#else

#include <libheif/heif.h>

namespace diptych {
namespace {

void check_heif(const heif_error& error) {
  if (error.code != heif_error_Ok) fail("cannot decode the HEIC: ", trim(error.message));
}

template <class T, class Release>
auto owned(T* pointer, Release release) {
  if (pointer == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, Release>(pointer, release);
}

}  // namespace

Decoded decode_heic(std::string_view bytes) {
  static const heif_error started = heif_init(nullptr);
  check_heif(started);
  const auto context = owned(heif_context_alloc(), &heif_context_free);
  heif_context_set_max_decoding_threads(context.get(), 0);  // The loader has a thread for each image.
  check_heif(heif_context_read_from_memory_without_copy(context.get(), bytes.data(), bytes.size(), nullptr));
  heif_image_handle* primary = nullptr;
  check_heif(heif_context_get_primary_image_handle(context.get(), &primary));
  const auto handle = owned(primary, &heif_image_handle_release);
  check_image_size(heif_image_handle_get_width(primary), heif_image_handle_get_height(primary));

  const bool has_alpha = heif_image_handle_has_alpha_channel(primary) != 0;
  const auto options = owned(heif_decoding_options_alloc(), &heif_decoding_options_free);
  options->convert_hdr_to_8bit = 1;
  heif_image* decoded = nullptr;
  check_heif(heif_decode_image(primary, &decoded, heif_colorspace_RGB,
                               has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB, options.get()));
  const auto planes = owned(decoded, &heif_image_release);
  // libheif would leave a tile that it cannot read blank.
  if (heif_error warning{}; heif_image_get_decoding_warnings(decoded, 0, &warning, 1) > 0) check_heif(warning);

  Image image(heif_image_get_width(decoded, heif_channel_interleaved),
              heif_image_get_height(decoded, heif_channel_interleaved),
              has_alpha ? ColorModel::kRgba : ColorModel::kRgb);
  int stride = 0;
  const uint8_t* row = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
  for (int y = 0; y < image.height; ++y, row += stride) std::copy_n(row, image.row_bytes(), image.at(0, y));
  if (has_alpha && heif_image_handle_is_premultiplied_alpha(primary) != 0) unpremultiply_alpha(image);
  return {std::move(image)};
}

}  // namespace diptych

#endif
