// clang-format off: jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <csetjmp>

#include "base/error.h"
#include "image/codecs.h"

namespace diptych {
namespace {

// Each scan of a progressive file passes over the whole image; real ones have about ten.
constexpr int kMaxScans = 1000;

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

  Decoded decode(std::string_view bytes) {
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
    guarded([&] {
      jpeg_start_decompress(&info_);
      while (info_.output_scanline < info_.output_height) {
        JSAMPROW row = decoded.image.at(0, static_cast<int>(info_.output_scanline));
        jpeg_read_scanlines(&info_, &row, 1);
      }
    });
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

Decoded decode_jpeg(std::string_view bytes) { return JpegDecoder().decode(bytes); }

}  // namespace diptych
