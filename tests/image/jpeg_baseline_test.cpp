// clang-format off: jpeglib.h needs FILE.
#include <cstdio>
#include <jpeglib.h>
// clang-format on

#include "image/codecs/codecs.h"
#include "support/files.h"
#include "support/instruction_sets.h"

namespace diptych::testing {
namespace {

class BaselineJpeg : public OnEachInstructionSet {};

struct JpegWriting {
  Size size;
  Size subsampling{2, 2};
  int quality = 95;
  int restart_interval = 0;
  bool fits_codes = false;
};

// Noise, which has long codes and overshoots, beside ramps, which have long runs of zeros.
std::string jpeg_of(const JpegWriting& how) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = how.size.width;
  info.image_height = how.size.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, how.quality, TRUE);
  info.comp_info[0].h_samp_factor = how.subsampling.width;
  info.comp_info[0].v_samp_factor = how.subsampling.height;
  info.restart_interval = how.restart_interval;
  info.optimize_coding = how.fits_codes ? TRUE : FALSE;
  jpeg_start_compress(&info, TRUE);
  Random random(Draw::kGenerated, {how.quality});
  std::vector<uint8_t> row(size_t{3} * how.size.width);
  for (int y = 0; y < how.size.height; ++y) {
    for (int i = 0; i < std::ssize(row); ++i)
      row[i] =
          static_cast<uint8_t>((i / 40 + y / 11) % 2 == 0 ? random.bits() : i % 3 * 90 + i / 3 + y + (i + y) % 2 * 9);
    JSAMPROW start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), size};
}

JpegCutout cutout_of(const std::string& jpeg, const Rect& part) {
  return decode_jpeg_cutout(jpeg, [&](Size /*size*/, std::string_view /*exif*/) { return JpegRequest{part}; });
}

int largest_difference(const JpegCutout& cutout, const Rect& part, const Image& whole) {
  int largest = 0;
  for (int y = part.top; y < part.top + part.height; ++y) {
    const uint8_t *got = cutout.rgb.at(part.left - cutout.left, y - cutout.top), *expected = whole.at(part.left, y);
    for (int i = 0; i < 3 * part.width; ++i) largest = std::max(largest, std::abs(got[i] - expected[i]));
  }
  return largest;
}

Rect any_part(Size size, Random& random) {
  const auto left = static_cast<int>(random.below(size.width)), top = static_cast<int>(random.below(size.height));
  return {left, top, 1 + static_cast<int>(random.below(size.width - left)),
          1 + static_cast<int>(random.below(size.height - top))};
}

// The standard lets each decoder's inverse DCT be a level off. Blue has luma's level, 1.772 of chroma's and of the
// half level to which libjpeg rounds interpolated chroma, and its own rounding.
constexpr int kLevelsFromLibjpeg = 4;

}  // namespace

// libjpeg's own cutouts have columns beside the part, so their size shows who has decoded them.
TEST_P(BaselineJpeg, AnyPartIsCloseToLibjpegs) {
  Random random(Draw::kGenerated, {});
  for (const Size subsampling : {Size{1, 1}, Size{2, 1}, Size{1, 2}, Size{2, 2}}) {
    for (const JpegWriting& how : {JpegWriting{{291, 37}, subsampling, 100}, JpegWriting{{48, 64}, subsampling, 30, 1},
                                   JpegWriting{{77, 81}, subsampling, 90, 7, true}, JpegWriting{{5, 1}, subsampling}}) {
      const std::string jpeg = jpeg_of(how);
      const Image whole = decode_image(jpeg, PixelMode::kRaw);
      for (int i = 0; i < 12; ++i) {
        const Rect part = i == 0 ? whole.bounds() : any_part(how.size, random);
        const JpegCutout cutout = cutout_of(jpeg, part);
        ASSERT_EQ(cutout.rgb.size(), part.size());
        EXPECT_LE(largest_difference(cutout, part, whole), kLevelsFromLibjpeg) << how.size.width << " " << i;
      }
    }
  }
}

TEST_P(BaselineJpeg, EveryInstructionSetAgrees) {
  const std::string jpeg = jpeg_of({.size = {300, 200}});
  const Image here = cutout_of(jpeg, {0, 0, 300, 200}).rgb;
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_EQ(cutout_of(jpeg, {0, 0, 300, 200}).rgb.pixels, here.pixels);
}

ON_EACH_INSTRUCTION_SET(BaselineJpeg);

TEST(BaselineScan, WhatIsIrregularIsLeftToLibjpeg) {
  const Rect part{1, 0, 60, 40};
  const std::string regular = jpeg_of({.size = {64, 40}, .restart_interval = 2});
  const size_t restart = regular.find("\xFF\xD1");
  for (const std::string& jpeg :
       {jpeg_of({.size = {64, 40}, .subsampling = {4, 1}}), std::string(regular).replace(restart, 2, "\xFF\xD5"),
        std::string(regular).erase(restart - 30, 30), std::string(regular).replace(restart + 2, 4, "\xFF\0\xFF\0", 4),
        regular.substr(0, restart) + "\xFF\xD9"}) {
    EXPECT_EQ(largest_difference(cutout_of(jpeg, part), part, decode_image(jpeg, PixelMode::kRaw)), 0);
  }
}

TEST(BaselineScan, DamageIsRefusedWhereLibjpegRefusesIt) {
  for (const JpegWriting& how : {JpegWriting{{40, 24}}, JpegWriting{{33, 17}, {1, 1}, 50, 3, true}}) {
    const auto read = [](const std::string& jpeg) {
      const auto whole = [](Size size, std::string_view /*exif*/) { return Rect{0, 0, size.width, size.height}; };
      const auto request = [&](Size size, std::string_view exif) { return JpegRequest{whole(size, exif)}; };
      const bool is_refused = fails_with([&] { decode_jpeg_cutout(jpeg, request); }, "");
      EXPECT_EQ(is_refused, static_cast<bool>(fails_with([&] { decode_jpeg(jpeg, whole); }, "")));
      if (is_refused) fail("refused");
    };
    EXPECT_GT(refusals_of_damaged(jpeg_of(how), 1000, read), 50);
  }
}

}  // namespace diptych::testing
