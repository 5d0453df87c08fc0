// clang-format off: jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <csetjmp>

#include "base/error.h"
#include "image/codecs/codecs.h"

namespace diptych {
namespace {

// Each scan of a progressive file passes over the whole image; real ones have about ten.
constexpr int kMaxScans = 1000;

// Subsampled colour is interpolated, so the columns at a cut differ from those of the whole picture. This is more than
// two colour samples at the coarsest subsampling.
constexpr int kColumnsBesideCut = 16;

class JpegDecoder {
 public:
  JpegDecoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  Decoded decode(std::string_view bytes, const ChooseJpegPart& choose) {
    guarded([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    const ColorModel model = info_.out_color_space == JCS_GRAYSCALE ? ColorModel::kGray
                             : info_.out_color_space == JCS_CMYK    ? ColorModel::kCmyk
                                                                    : ColorModel::kRgb;
    Decoded decoded{.image = Image(info_.image_width, info_.image_height, model), .exif = exif()};
    if (info_.num_components != decoded.image.channels()) fail("a JPEG with ", info_.num_components, " channels");
    const Rect part = may_skip(bytes) ? choose(decoded.image.size(), decoded.exif) : decoded.image.bounds();
    guarded([&] { read_pixels(part, decoded.image); });
    if (model == ColorModel::kCmyk) {
      for (uint8_t& ink : decoded.image.pixels) ink = 255 - ink;  // Adobe's convention, which every writer follows.
    }
    return decoded;
  }

 private:
  // libjpeg leaves `work` by longjmp, so `work` holds nothing with a destructor.
  template <class Work>
  void guarded(const Work& work) {
    if (setjmp(jump_) != 0) fail("cannot decode the JPEG: ", message_.data());
    work();
  }

  // Only the closing marker shows, without reading all the rows, that the file is not truncated. libjpeg cannot skip
  // in a lossless file, which is one that names a predictor in `Ss`.
  bool may_skip(std::string_view bytes) {
    return bytes.ends_with("\xFF\xD9") && !jpeg_has_multiple_scans(&info_) && info_.Ss == 0;
  }

  // Rows above the part still pass through the entropy decoder, but not the inverse DCT. Those below are never read.
  void read_pixels(const Rect& part, Image& image) {
    jpeg_start_decompress(&info_);
    JDIMENSION left = std::max(part.left - kColumnsBesideCut, 0);
    JDIMENSION width = std::min(part.left + part.width + kColumnsBesideCut, image.width) - left;
    if (width < info_.output_width) jpeg_crop_scanline(&info_, &left, &width);  // Moves `left` to its block's start.
    if (part.top > 0) jpeg_skip_scanlines(&info_, part.top);
    for (int y = part.top; y < part.top + part.height; ++y) {
      JSAMPROW row = image.at(static_cast<int>(left), y);
      jpeg_read_scanlines(&info_, &row, 1);
    }
  }

  std::string exif() const {
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) return std::string(data);
    }
    return {};
  }

  static JpegDecoder& self(j_common_ptr info) { return *static_cast<JpegDecoder*>(info->client_data); }

  [[noreturn]] static void give_up(j_common_ptr info, const char* reason) {
    std::snprintf(self(info).message_.data(), JMSG_LENGTH_MAX, "%s", reason);
    std::longjmp(self(info).jump_, 1);
  }

  static void on_error(j_common_ptr info) {
    std::array<char, JMSG_LENGTH_MAX> reason{};
    info->err->format_message(info, reason.data());
    give_up(info, reason.data());
  }

  // libjpeg would only warn, and fill the rest of the picture with grey.
  static void on_message(j_common_ptr info, int /*level*/) {
    if (info->err->msg_code == JWRN_JPEG_EOF) give_up(info, "the file is truncated");
  }

  static void on_progress(j_common_ptr info) {
    if (self(info).info_.input_scan_number > kMaxScans) give_up(info, "it has too many scans");
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf jump_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

Decoded decode_jpeg(std::string_view bytes, const ChooseJpegPart& choose) {
  return JpegDecoder().decode(bytes, choose);
}

}  // namespace diptych
