// jpeglib.h needs FILE, and jerror.h needs jpeglib.h: without it, it numbers the messages differently.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <csetjmp>

#include "base/error.h"
#include "image/codecs/codecs.h"
#include "image/codecs/jpeg_baseline.h"

namespace diptych {
namespace {

// Each scan of a progressive file passes over the whole image; real ones have about ten.
constexpr int kMaxScans = 1000;

// Subsampled colour is interpolated, so the columns at a cut differ from those of the whole picture. This is more than
// two colour samples at the coarsest subsampling.
constexpr int kColumnsBesideCut = 16;

// Adobe's convention, which every writer follows.
void invert_inks(Image& image) {
  if (image.model != ColorModel::kCmyk) return;
  for (uint8_t& ink : image.pixels) ink = 255 - ink;
}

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
    const ColorModel model = read_header(bytes);
    info_.scale_denom = least_shrink();
    guarded([&] { jpeg_calc_output_dimensions(&info_); });
    Decoded decoded{.image = Image(info_.output_width, info_.output_height, model), .exif = exif()};
    if (least_shrink() > 1) decoded.image.unshrunk = full_size();
    const Rect part = may_skip(bytes) ? choose(decoded.image.size(), decoded.exif) : decoded.image.bounds();
    guarded([&] { jpeg_start_decompress(&info_); });
    const Rect read = move_to(part);
    read_rows(read.height, decoded.image.at(read.left, read.top), decoded.image.row_bytes());
    invert_inks(decoded.image);
    return decoded;
  }

  JpegCutout decode_cutout(std::string_view bytes, const ChooseJpegRequest& choose) {
    const ColorModel stored = read_header(bytes);
    const JpegRequest request = choose(full_size(), exif());
    const int shrink = is_lossless() ? 1 : std::max(request.shrink, least_shrink());
    // libjpeg converts no colours of a lossless file.
    const ColorModel model = stored == ColorModel::kGray && !is_lossless() ? ColorModel::kRgb : stored;
    if (model != stored) info_.out_color_space = JCS_RGB;
    info_.scale_denom = shrink;
    const bool skips = may_skip(bytes);
    guarded([&] { jpeg_start_decompress(&info_); });
    if (const std::optional<jpeg::BaselineScan> scan = shrink == 1 ? baseline_scan() : std::nullopt) {
      if (std::optional<Image> rgb = jpeg::decode_baseline(*scan, request.part))
        return {.rgb = std::move(*rgb), .shrink = 1, .left = request.part.left, .top = request.part.top};
    }
    const Rect read =
        move_to(skips ? shrunk(request.part, shrink)
                      : Rect{0, 0, static_cast<int>(info_.output_width), static_cast<int>(info_.output_height)});
    Image image(read.width, read.height, model);
    read_rows(read.height, image.pixels.data(), image.row_bytes());
    invert_inks(image);
    return {.rgb = to_rgb(std::move(image)), .shrink = shrink, .left = read.left, .top = read.top};
  }

 private:
  ColorModel read_header(std::string_view bytes) {
    guarded([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    check_image_size(info_.image_width, info_.image_height, is_lossless() ? kMaxImagePixels : kMaxJpegPixels);
    const auto [model, channels] = info_.out_color_space == JCS_GRAYSCALE ? std::pair(ColorModel::kGray, 1)
                                   : info_.out_color_space == JCS_CMYK    ? std::pair(ColorModel::kCmyk, 4)
                                                                          : std::pair(ColorModel::kRgb, 3);
    if (info_.num_components != channels) fail("a JPEG with ", info_.num_components, " channels");
    return model;
  }

  Size full_size() const { return {static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)}; }

  int least_shrink() const {
    return int64_t{info_.image_width} * info_.image_height > kMaxImagePixels ? kShrinkOfHugeJpeg : 1;
  }

  // libjpeg leaves `work` by longjmp, so `work` holds nothing with a destructor.
  template <class Work>
  void guarded(const Work& work) {
    if (setjmp(jump_) != 0) fail("cannot decode the JPEG: ", message_.data());
    work();
  }

  // A lossless file names a predictor in `Ss`. libjpeg can neither skip in one nor shrink it.
  bool is_lossless() const { return info_.Ss != 0; }

  // Only the closing marker shows, without reading all the rows, that the file is not truncated.
  bool may_skip(std::string_view bytes) {
    return bytes.ends_with("\xFF\xD9") && !jpeg_has_multiple_scans(&info_) && !is_lossless();
  }

  // Once decompression has started, which checks the tables and stops at the first byte of a file's only scan.
  std::optional<jpeg::BaselineScan> baseline_scan() {
    if (info_.jpeg_color_space != JCS_YCbCr || info_.data_precision != 8 || info_.arith_code != FALSE ||
        is_lossless() || jpeg_has_multiple_scans(&info_) || info_.comps_in_scan != 3)
      return std::nullopt;
    jpeg::BaselineScan scan{
        .size = full_size(),
        .subsampling = {info_.max_h_samp_factor, info_.max_v_samp_factor},
        .restart_interval = info_.restart_interval,
        .data = {reinterpret_cast<const char*>(info_.src->next_input_byte), info_.src->bytes_in_buffer}};
    if (scan.subsampling.width > 2 || scan.subsampling.height > 2) return std::nullopt;
    const auto spec_of = [](const JHUFF_TBL* table) {
      return jpeg::HuffmanSpec{.counts = std::span(table->bits).subspan(1), .symbols = table->huffval};
    };
    for (int i = 0; i < 3; ++i) {
      const jpeg_component_info& component = *info_.cur_comp_info[i];
      const Size blocks{component.h_samp_factor, component.v_samp_factor};
      if (component.component_index != i || blocks != (i == 0 ? scan.subsampling : Size{1, 1})) return std::nullopt;
      scan.components[i] = {.quantizers = component.quant_table->quantval,
                            .dc = spec_of(info_.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                            .ac = spec_of(info_.ac_huff_tbl_ptrs[component.ac_tbl_no])};
    }
    return scan;
  }

  // Returns the part, with the columns beside it that will be read too. Rows above it still pass through the entropy
  // decoder, but not the inverse DCT. Those below are never read.
  Rect move_to(const Rect& part) {
    JDIMENSION left = std::max(part.left - kColumnsBesideCut, 0);
    JDIMENSION width = std::min<JDIMENSION>(part.left + part.width + kColumnsBesideCut, info_.output_width) - left;
    guarded([&] {
      if (width < info_.output_width) jpeg_crop_scanline(&info_, &left, &width);  // Moves `left` to its block's start.
      if (part.top > 0) jpeg_skip_scanlines(&info_, part.top);
    });
    return {static_cast<int>(left), part.top, static_cast<int>(width), part.height};
  }

  void read_rows(int count, uint8_t* first, size_t step) {
    guarded([&] {
      for (int y = 0; y < count; ++y) {
        JSAMPROW row = first + y * step;
        jpeg_read_scanlines(&info_, &row, 1);
      }
    });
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

JpegCutout decode_jpeg_cutout(std::string_view bytes, const ChooseJpegRequest& choose) {
  return JpegDecoder().decode_cutout(bytes, choose);
}

Decoded decode_jpeg(std::string_view bytes, const ChooseJpegPart& choose) {
  return JpegDecoder().decode(bytes, choose);
}

}  // namespace diptych
