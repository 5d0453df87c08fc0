#include "api/inference.h"
#include "eval/zero_shot.h"
#include "pretrained/load.h"
#include "support/files.h"

namespace diptych {
namespace {

constexpr Precision kInt8 = Precision::kInt8;

ResolvedModel tiny_clip() {
  ModelDescription description{.model_cfg = parse_json(R"({"embed_dim": 8,
      "vision_cfg": {"image_size": 8, "patch_size": 4, "width": 16, "head_width": 8, "layers": 1},
      "text_cfg": {"context_length": 8, "width": 16, "heads": 2, "layers": 1}})")};
  description.config = parse_clip_config(description.model_cfg);
  description.preprocess.size = description.config.image_size;
  return {.description = description};
}

TEST(CacheKeys, NameThePrecisionAloneButForInt8WithBf16Activations) {
  EXPECT_EQ(precision_in_keys({.precision = kInt8}), "int8");
  EXPECT_EQ(precision_in_keys({.precision = kInt8, .cpu_has_bf16 = true}), "int8+bf16");
  EXPECT_EQ(precision_in_keys({.precision = Precision::kFloat32, .cpu_has_bf16 = true}), "fp32");
  EXPECT_EQ(precision_in_keys({.precision = Precision::kBFloat16, .cpu_has_bf16 = true}), "amp_bf16");
}

TEST(CacheKeys, KeepTwoKindsOfProcessorApartInInt8Alone) {
  for (const Precision precision : {kInt8, Precision::kFloat32}) {
    const testing::Scratch scratch;
    setenv("XDG_CACHE_HOME", (scratch / "cache").c_str(), /*replace=*/1);
    std::set<int64_t> digests;
    for (const bool cpu_has_bf16 : {false, true}) {
      const Runtime runtime{.precision = precision, .cpu_has_bf16 = cpu_has_bf16};
      digests.insert(identify(tiny_clip(), runtime, PixelMode::kRaw).digest);
      cached_classifier(*load_clip(tiny_clip(), runtime, /*seed=*/0), {{"cat", "dog"}, {"a {}"}}, {});
    }
    const int64_t keys = precision == kInt8 ? 2 : 1;
    EXPECT_EQ(std::ssize(digests), keys);
    EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "cache/diptych/classifiers"), {}), keys);
  }
  unsetenv("XDG_CACHE_HOME");
}

}  // namespace
}  // namespace diptych
