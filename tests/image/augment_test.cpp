#include "image/augment.h"

#include "image/decode.h"
#include "image/operations.h"
#include "image/policy.h"
#include "support/files.h"
#include "support/instruction_sets.h"

// tests/program/test_augment.py compares pixels and choices with timm's.
namespace diptych::testing {
namespace {

class Edits : public OnEachInstructionSet {};

Image ramp() { return decode_image(fixture("ramp.png"), PixelMode::kAsSeen); }

}  // namespace

// On a ramp many results are whole numbers but for rounding, so a fused multiply-add would show.
TEST_P(Edits, EveryInstructionSetGivesTheSamePixels) {
  const auto all_results = [image = to_rgb(ramp())] {
    std::vector<std::vector<uint8_t>> results;
    for (const Filter filter : {Filter::kBilinear, Filter::kBicubic}) {
      for (const Affine& map : {rotation(image.size(), -27), {1, 0.2, 0, 0, 1, 0}, {1, 0.1, 0.3, 0.3, 1, -0.1}}) {
        results.push_back(warp(image, map, filter, {1, 2, 3}).pixels);
      }
    }
    for (const char* operation : {"Sharpness", "Color", "Contrast"}) {
      for (const double magnitude : {0, 3, 9}) {
        Image edited = image;
        apply_edit(edited, {operation, magnitude});
        results.push_back(edited.pixels);
      }
    }
    return results;
  };
  const auto here = all_results();
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_EQ(here, all_results());
}
ON_EACH_INSTRUCTION_SET(Edits);

TEST(Augment, WhatOpenClipLacksDrawsNoRandomNumbers) {
  Random used(Draw::kAugmentation, {1});
  Random expected = used;
  augment(ramp(), {.size = {8, 8}}, {}, used);
  random_crop(ramp().size(), {}, expected);
  expected.uniform();  // Whether to jitter,
  expected.uniform();  // and whether to turn grey.
  EXPECT_EQ(used.bits(), expected.bits());
}

TEST(Policy, SurvivesAnySizeAndMagnitude) {
  for (const char* description : {"rand-m1000-mmax1000-mstd101-n9", "rand-m1000-mmax1000-mstd101-n9-inc1"}) {
    const AugmentConfig config{.flip_prob = 0.5, .policy = std::make_shared<Policy>(description)};
    for (int i = 0; i < 90; ++i) {
      const Size size{1 + i % 3, 1 + i / 3 % 3};
      Random random(Draw::kAugmentation, {i});
      const Image image = augment(ramp(), {.size = size}, config, random);
      EXPECT_EQ(image.size(), size);
      EXPECT_EQ(image.pixels.size(), 3 * size.width * size.height);
    }
  }
}

TEST(Policy, RefusesWhatItDoesNotKnowByName) {
  for (const auto& refusal : {std::pair{"augmix-m5", "'augmix' is not one of rand, original"},
                              {"3a", "'3a'"},
                              {"", "''"},
                              {"v0-m9", "'m9' is not supported"},
                              {"rand-tweights", "'tweights' is not supported"},
                              {"rand-w0", "'w0'"},
                              {"rand-mstdinf", "'mstdinf'"},
                              {"rand-m9-", "'' is not supported"},
                              {"rand-m9-m8", "'m' is given twice"},
                              {"rand-m9.5", "'m' must be a whole number"},
                              {"rand-n1e9", "'n' must be a whole number"},
                              {"rand-mmax0", "'mmax' must be a whole number from 1"},
                              {"rand-p2", "'p' must be from 0 to 1"},
                              {"rand-inc0", "timm takes 'inc0' for 'inc1'"}}) {
    EXPECT_TRUE(fails_with([&] { return Policy(refusal.first); }, refusal.second));
  }
}

}  // namespace diptych::testing
