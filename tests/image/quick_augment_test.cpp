#include "image/quick_augment.h"

#include "image/decode.h"
#include "image/quick_resize.h"
#include "io/digest.h"
#include "support/files.h"
#include "support/instruction_sets.h"

// tests/program/test_feed.py compares photos with Pillow's.
namespace diptych::testing {
namespace {

class QuickResize : public OnEachInstructionSet {};

int largest_difference(std::span<const uint8_t> a, std::span<const uint8_t> b) {
  int largest = 0;
  for (size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

Image noise_between(Size size, int least, int most) {
  Image image(size.width, size.height, ColorModel::kRgb);
  Random random(Draw::kGenerated, {size.width});
  for (uint8_t& value : image.pixels) value = static_cast<uint8_t>(least + random.below(most - least + 1));
  return image;
}

// The bytes on either side belong to other samples of the batch.
Image resized_quickly(const Image& image, const Rect& part, Size size, Filter filter, bool mirrored = false) {
  constexpr int kBeside = 8;
  Image out(size.width, size.height, ColorModel::kRgb);
  std::vector<uint8_t> batch(kBeside + out.pixels.size() + kBeside, 77);
  const std::span slot = std::span(batch).subspan(kBeside, out.pixels.size());
  quick_resize(image, part, make_taps({part.width, size.width, 0, size.width}, filter),
               make_taps({part.height, size.height, 0, size.height}, filter), mirrored, slot);
  std::ranges::copy(slot, out.pixels.begin());
  std::ranges::fill(slot, 77);
  EXPECT_EQ(std::ranges::count(batch, 77), batch.size());
  return out;
}

std::vector<uint8_t> quickly_augmented(const std::string& jpeg, Size size, const AugmentConfig& config, int64_t key) {
  std::vector<uint8_t> out(size_t{3} * size.width * size.height);
  Random random(Draw::kAugmentation, {key});
  quick_augment(jpeg, {.size = size}, config, random, out);
  return out;
}

}  // namespace

// Pillow clips between its passes, which noise of this range never needs.
TEST_P(QuickResize, IsWithinOneLevelOfPillows) {
  const Image image = noise_between({211, 157}, 64, 191);
  for (const Rect& part : {image.bounds(), Rect{7, 5, 90, 151}, Rect{209, 150, 2, 7}, Rect{3, 156, 45, 1}}) {
    for (const Size size : {Size{64, 64}, Size{1, 1}, Size{9, 31}, Size{230, 20}}) {
      for (const Filter filter : {Filter::kBicubic, Filter::kBilinear}) {
        Image expected = resize(image, part, size, {0, 0, size.width, size.height}, filter);
        EXPECT_LE(largest_difference(resized_quickly(image, part, size, filter).pixels, expected.pixels), 1);
        mirror(expected);
        EXPECT_LE(largest_difference(resized_quickly(image, part, size, filter, true).pixels, expected.pixels), 1);
      }
    }
  }
}

TEST_P(QuickResize, KeepsWhatNeedsNoChange) {
  const Image image = noise_between({67, 23}, 0, 255);
  EXPECT_EQ(resized_quickly(image, image.bounds(), image.size(), Filter::kBicubic).pixels, image.pixels);
  for (const int level : {0, 1, 128, 255}) {
    const Image flat = noise_between({300, 70}, level, level);
    EXPECT_EQ(resized_quickly(flat, flat.bounds(), {33, 99}, Filter::kBicubic).pixels,
              noise_between({33, 99}, level, level).pixels);
  }
}

TEST_P(QuickResize, OvershootIsClippedAndEveryInstructionSetAgrees) {
  Image image = noise_between({70, 50}, 0, 1);
  for (uint8_t& value : image.pixels) value *= 255;
  const Size size{171, 123};
  const Image quick = resized_quickly(image, image.bounds(), size, Filter::kBicubic);
  // Each pass overshoots by an eighth at most, and Pillow clips the first.
  const Image pillows = resize(image, image.bounds(), size, quick.bounds(), Filter::kBicubic);
  EXPECT_LE(largest_difference(quick.pixels, pillows.pixels), 255 / 8);
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_EQ(resized_quickly(image, image.bounds(), size, Filter::kBicubic).pixels, quick.pixels);
}

ON_EACH_INSTRUCTION_SET(QuickResize);

TEST(QuickAugment, MakesTheChoicesOfAugment) {
  const AugmentConfig plain{.scale = {0.3, 1}, .use_model_interpolation = true, .flip_prob = 0.5};
  AugmentConfig greyed = plain, jittered = plain;
  greyed.gray_scale_prob = 0.5;
  jittered.color_jitter = {0.4};
  jittered.color_jitter_prob = 0.8;
  const Size size{12, 10};
  for (const char* name : {"ramp.jpg", "ramp_progressive.jpg", "ramp_cmyk.jpg"}) {
    const std::string jpeg = fixture(name);
    const Image image = to_rgb(decode_image(jpeg, PixelMode::kAsSeen));
    for (int64_t key = 0; key < 60; ++key) {
      const AugmentConfig config = std::array{plain, greyed, jittered}[key % 3];
      Random random(Draw::kAugmentation, {key});
      const Image expected = augment(image, {.size = size}, config, random);
      // Decoding and resizing may each be a level off, which brightness multiplies by up to 1.4.
      EXPECT_LE(largest_difference(quickly_augmented(jpeg, size, config, key), expected.pixels), key % 3 == 2 ? 3 : 2)
          << name << " " << key;
    }
  }
}

// A run resumes on the pixels that it had, so other bytes need a new kLoaderVersion.
TEST(QuickAugment, IsPartOfTheCheckpointFormat) {
  EXPECT_EQ(digest_of({join(quickly_augmented(fixture("ramp.jpg"), {11, 9}, {}, 5), "")}), 2671873370744214203);
}

TEST(QuickAugment, NoticesEveryCutThatDecodingDoes) {
  for (const char* name : {"ramp.jpg", "ramp_progressive.jpg"}) {
    const std::string jpeg = fixture(name);
    for (size_t size = 3; size < jpeg.size(); ++size) {
      const std::string cut = jpeg.substr(0, size);
      const bool is_refused = fails_with([&] { decode_image(cut, PixelMode::kAsSeen); }, "JPEG");
      const auto crop = [&] { quickly_augmented(cut, {2, 2}, {.scale = {0.1, 0.5}}, std::ssize(cut)); };
      EXPECT_EQ(fails_with(crop, "JPEG"), is_refused) << name << " " << size;
      EXPECT_TRUE(is_refused || size + 2 >= jpeg.size()) << name << " " << size;
    }
  }
}

TEST(QuickAugment, RefusesTheDamagedFilesThatDecodingDoes) {
  for (const char* name : {"ramp.jpg", "ramp_progressive.jpg", "ramp_cmyk.jpg"}) {
    const auto read = [](const std::string& bytes) {
      if (!bytes.starts_with("\xFF\xD8\xFF")) return;
      const bool is_refused = fails_with([&] { quickly_augmented(bytes, {3, 3}, {}, 0); }, "");
      EXPECT_EQ(is_refused, static_cast<bool>(fails_with([&] { decode_image(bytes, PixelMode::kAsSeen); }, "")));
      if (is_refused) fail("refused");
    };
    EXPECT_GT(refusals_of_damaged(fixture(name), 300, read), 20) << name;
  }
}

}  // namespace diptych::testing
