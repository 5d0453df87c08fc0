#include <gif_lib.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace diptych {
namespace {

[[noreturn]] void fail_gif(int code) {
  const char* reason = code == D_GIF_ERR_READ_FAILED ? "the file is truncated" : GifErrorString(code);
  fail("cannot decode the GIF: ", reason != nullptr ? reason : "it is damaged");
}

void check_gif(const GifFileType& gif, int status) {
  if (status != GIF_OK) fail_gif(gif.Error);
}

int read_bytes(GifFileType* gif, GifByteType* out, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t got = rest.copy(reinterpret_cast<char*>(out), count);
  rest.remove_prefix(got);
  return static_cast<int>(got);
}

// Reads up to the first frame's pixels, and returns the index that is transparent in it.
int seek_first_frame(GifFileType& gif) {
  GraphicsControlBlock control{};
  control.TransparentColor = NO_TRANSPARENT_COLOR;
  for (GifRecordType record{}; record != IMAGE_DESC_RECORD_TYPE;) {
    check_gif(gif, DGifGetRecordType(&gif, &record));
    if (record == TERMINATE_RECORD_TYPE) fail("the GIF has no picture");
    if (record != EXTENSION_RECORD_TYPE) continue;
    int code = 0;
    GifByteType* block = nullptr;
    check_gif(gif, DGifGetExtension(&gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control);
    while (block != nullptr) check_gif(gif, DGifGetExtensionNext(&gif, &block));
  }
  check_gif(gif, DGifGetImageDesc(&gif));
  return control.TransparentColor;
}

std::vector<Rgba> palette_of(const GifFileType& gif, int transparent) {
  const ColorMapObject* map = gif.Image.ColorMap != nullptr ? gif.Image.ColorMap : gif.SColorMap;
  std::vector<Rgba> palette;
  for (int i = 0; map != nullptr && i < map->ColorCount; ++i) {
    const GifColorType& color = map->Colors[i];
    palette.push_back({color.Red, color.Green, color.Blue, static_cast<uint8_t>(i == transparent ? 0 : 255)});
  }
  return palette;
}

}  // namespace

Decoded decode_gif(std::string_view bytes) {
  int error = 0;
  const auto close = [](GifFileType* gif) { DGifCloseFile(gif, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, read_bytes, &error), close);
  if (!gif) fail_gif(error);
  const int transparent = seek_first_frame(*gif);

  const GifImageDesc& frame = gif->Image;
  if (frame.Width <= 0 || frame.Height <= 0) fail("the GIF's first frame is empty");
  Image indices(std::max(gif->SWidth, frame.Left + frame.Width), std::max(gif->SHeight, frame.Top + frame.Height),
                ColorModel::kGray);
  std::ranges::fill(indices.pixels, std::max(transparent, 0));
  const auto read_rows = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step) {
      check_gif(*gif, DGifGetLine(gif.get(), indices.at(frame.Left, frame.Top + y), frame.Width));
    }
  };
  if (frame.Interlace) {
    for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}}) read_rows(first, step);
  } else {
    read_rows(0, 1);
  }
  return {.image = apply_palette(std::move(indices), palette_of(*gif, transparent)), .exif = {}};
}

}  // namespace diptych
