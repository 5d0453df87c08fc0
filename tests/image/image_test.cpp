#include "base/bytes.h"
#include "image/augment.h"
#include "image/decode.h"
#include "image/resize.h"
#include "support/files.h"
#include "support/instruction_sets.h"

// tests/program/test_pixels.py compares pixels with Pillow's.
namespace diptych::testing {
namespace {

// Each fixture is the same 19 x 13 ramp: (13 x, 19 y, 8 (x + y)).
class Format : public ::testing::TestWithParam<std::string> {};
class Resize : public OnEachInstructionSet {};

Image decoded(const std::string& bytes) { return to_rgb(decode_image(bytes, PixelMode::kAsSeen)); }

}  // namespace

TEST_P(Format, Decodes) {
  const Image image = decoded(fixture(GetParam()));
  ASSERT_EQ(image.size(), (Size{19, 13}));
  const int tolerance = GetParam().ends_with(".jpg") || GetParam().ends_with(".avif") ? 4 : 0;  // Lossy files.
  for (const auto& [x, y] : {std::pair{0, 0}, {18, 0}, {7, 5}, {18, 12}}) {
    EXPECT_NEAR(image.at(x, y)[0], 13 * x, tolerance);
    EXPECT_NEAR(image.at(x, y)[1], 19 * y, tolerance);
    EXPECT_NEAR(image.at(x, y)[2], 8 * (x + y), tolerance);
  }
}

TEST_P(Format, ATruncatedFileFailsOrLosesNoPixel) {
  const std::string bytes = fixture(GetParam());
  size_t refused = 0;
  for (size_t size = 0; size < bytes.size(); ++size) {
    try {
      const Image image = decoded(bytes.substr(0, size));
      EXPECT_EQ(image.pixels, decoded(bytes).pixels) << size;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, bytes.size() / 2);
}

TEST_P(Format, DamageIsSurvived) {
  EXPECT_GT(refusals_of_damaged(fixture(GetParam()), 300, [](auto& bytes) { decode_image(bytes, PixelMode::kRaw); }),
            0);
}

INSTANTIATE_TEST_SUITE_P(Each, Format,
                         ::testing::Values("ramp.jpg", "ramp_progressive.jpg", "ramp_cmyk.jpg", "ramp.png", "ramp.webp",
                                           "ramp.gif", "ramp.bmp", "ramp_palette.bmp", "ramp.tif", "ramp.avif"));

TEST(Decode, ABmpWithRunsOfFourBits) {
  std::string bmp = "BM";
  append_numbers(bmp, 0, 0, 14 + 40 + 3 * 4, 40, 6, 1, uint16_t{1}, uint16_t{4}, 2, 0, 0, 0, 3, 0);
  append_numbers(bmp, 0x0A0000, 0x140000, 0x1E0000);  // Three reds.
  append_numbers(bmp, std::to_array<uint8_t>({0, 3, 0x21, 0x20, /* three literals */ 3, 0x01, /* a run */ 0, 1}));
  const Image image = decoded(bmp);
  for (int x = 0; const int red : {30, 20, 30, 10, 20, 10}) EXPECT_EQ(image.at(x++, 0)[0], red);
}

TEST(Decode, ThePixelLimitComesBeforeAnyMemory) {
  std::string size;
  append_numbers(size, int32_t{2'000'000'000}, int32_t{2'000'000'000});
  EXPECT_TRUE(fails_with([&] { decoded(fixture("ramp.bmp").replace(18, 8, size)); }, "limit of 178956970"));
}

TEST_P(Resize, EveryInstructionSetGivesTheSamePixels) {
  const Image image = decoded(fixture("ramp.jpg"));
  const auto resized = [&] { return resize(image, {1, 2, 17, 10}, {45, 7}, {3, 1, 37, 5}, Filter::kBicubic).pixels; };
  const std::vector<uint8_t> here = resized();
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_EQ(here, resized());
}
ON_EACH_INSTRUCTION_SET(Resize);

TEST(Transforms, GiveTheModelsSizeForAnyShape) {
  for (const auto& [width, height] : {std::pair{1, 1}, {1, 5000}, {5000, 1}, {33, 7}}) {
    Image image(width, height, ColorModel::kGray);
    std::ranges::fill(image.pixels, 77);
    for (const auto& [name, mode] : kResizeModeNames) {
      const PreprocessConfig config{.size = {24, 16}, .resize_mode = mode, .fill_color = 77};
      Random random(Draw::kAugmentation, {width});
      EXPECT_EQ(preprocess(image, config).pixels, std::vector<uint8_t>(size_t{24} * 16 * 3, 77)) << name;
      EXPECT_EQ(augment(image, config, {}, random).pixels, std::vector<uint8_t>(size_t{24} * 16 * 3, 77));
    }
  }
}

}  // namespace diptych::testing
