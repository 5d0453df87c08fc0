#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/random.h"
#include "base/secrets.h"
#include "base/strings.h"
#include "base/suggest.h"
#include "base/unicode.h"
#include "support/files.h"

namespace diptych::testing {

TEST(Secrets, AreTakenOutOfAddresses) {
  for (const auto& [given, shown] : std::initializer_list<std::pair<const char*, const char*>>{
           {"https://me:KEY@host:8/a/{0..9}.tar?sig=KEY#KEY", "https://host:8/a/{0..9}.tar"},
           {"s3://ID:KE/Y@bucket/0.tar", "s3://bucket/0.tar"},
           {"a.tar::https://h/0.tar?KEY::pipe:get KEY", "a.tar::https://h/0.tar::pipe:get ***"},
           {"pipe:curl -sL -H 'Authorization: Bearer KEY' 'https://h/0.tar?s=KEY&t=KEY'",
            "pipe:curl -sL -H *** https://h/0.tar"},
           {"pipe:TOKEN=KEY fetch -pKEYKEY --key=KEY --key KEY 0.tar.gz", "pipe:*** --key *** 0.tar.gz"},
           {"pipe:rclone cat :s3,secret=KEY:bucket/0.tar", "pipe:rclone cat ***/0.tar"},
           {"pipe:rclone cat :s3,secret=a/KEY:0.tar", "pipe:rclone cat ***/0.tar"},
           {"pipe:curl -u me:KEY::KEY 0.tar", "pipe:curl -u ***::*** 0.tar"},
           {"curl -H 'Key: KEY' https://h/0.tar", "curl -H *** https://h/0.tar"},
           {"https://h/my shard.tar?as=attachment; name=a.tar&sig=KEY", "https://h/my shard.tar"},
           {"https://h/get?sig=KEY&file=val/0.tar", "https://h/get?file=val/0.tar"},
           {"pipe:curl https://h/KEY/download", "pipe:curl ***"}}) {
    EXPECT_EQ(shown_address(given), shown);
  }
  for (const char* plain : {"pipe:aws  s3 cp s3://b/{0..9}.tar -", "pipe:cat 'a/0.tar' | zstd -d", "file:///a#1/0.tar",
                            "what?/me@home/0.tar", "pipe:cat lang=en/0.tar::b/1.tar", "pipe:fetch --shard 17",
                            "https://huggingface.co/a@b/0.tar"}) {
    EXPECT_EQ(shown_address(plain), plain);
  }
}

TEST(Secrets, AreTakenOutOfMessages) {
  keep_out_of_messages("--train-data=pipe:get KEY::pipe:get KEY2");
  EXPECT_EQ(without_secrets("no pipe:get KEY2, nor (https://h/0?KEY)."), "no pipe:get ***, nor (https://h/0).");
}

TEST(Strings, NumbersPrintAsInPython) {
  EXPECT_EQ(python_repr(5e-4), "0.0005");
  EXPECT_EQ(python_repr(1e-5), "1e-05");
  EXPECT_EQ(python_repr(2), "2.0");
  EXPECT_EQ(python_repr(0), "0.0");
}

TEST(Strings, LinesEndInAnyWay) {
  EXPECT_EQ(join(split_lines("a\r\nb\rc\n\nd\n"), "|"), "a|b|c||d");
  EXPECT_TRUE(split_lines("").empty());
}

TEST(Strings, OneThingIsSingular) {
  EXPECT_EQ(counted(1, "image"), "1 image");
  EXPECT_EQ(counted(0, "image"), "0 images");
}

TEST(Unicode, ABadByteIsTakenAlone) {
  std::string_view text = "\xC3z\xC3\xA9\xF0\x9F";
  std::u32string taken;
  while (!text.empty()) taken += take_character(text).value_or(U'?');
  EXPECT_EQ(encode_utf8(taken), "?zé??");
}

TEST(Json, DeepNestingIsRefused) {
  EXPECT_TRUE(fails_with([] { parse_json(std::string(100000, '[')); }, "nested"));
  EXPECT_TRUE(fails_with([] { parse_json("{\n\"a\": }"); }, "line 2"));
}

TEST(Json, SixtyFourLevelsAreRead) {
  const auto nested = [](size_t levels) { return std::string(levels, '[') + std::string(levels, ']'); };
  EXPECT_EQ(parse_json(nested(64)).dump(), nested(64));
  EXPECT_TRUE(fails_with([&] { parse_json(nested(65)); }, "nested more than 64"));
}

TEST(Json, ReadsAsTheLibrarysOwnBuilderDoes) {
  for (const char* text : {"null", "\"\"", "[]", "{}", R"([["a", 1], ["b", 2]])",
                           R"({"z": [true, -1, 18446744073709551615, 2.0, {}], "a": {"b": [[]]}, "z": "\u00e9"})",
                           R"({"z": [true, -1, 18446744073709551615, 2.0, {"y": null, "x": "w"}], "a": 0})"}) {
    EXPECT_EQ(parse_json(text).dump(), Json::parse(text).dump());
    EXPECT_EQ(parse_unordered_json(text).dump(), UnorderedJson::parse(text).dump());
  }
  for (const char* text : {"", "1 2", "[1e999]", "{\"a\"}"})
    EXPECT_TRUE(fails_with([&] { parse_json(text); }, "not valid JSON")) << text;
}

TEST(Random, EveryPartOfTheKeyCounts) {
  const uint64_t first = Random(Draw::kAugmentation, {1, 2, 3}).bits();
  EXPECT_EQ(first, Random(Draw::kAugmentation, {1, 2, 3}).bits());
  EXPECT_NE(first, Random(Draw::kAugmentation, {2, 1, 3}).bits());
  EXPECT_NE(first, Random(Draw::kAugmentation, {1, 2, 4}).bits());
  EXPECT_NE(first, Random(Draw::kRowOrder, {1, 2, 3}).bits());
}

TEST(Random, PermutationsAreEquallyLikely) {
  std::map<std::vector<size_t>, int> counts;
  for (int key = 0; key < 6000; ++key) ++counts[Random(Draw::kRowOrder, {key}).permutation(3)];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);  // 4 standard deviations.
}

TEST(DidYouMean, OffersOnlyWhatIsClose) {
  const std::vector<std::string> flags{"--epochs", "--batch-size", "--beta1", "--beta2", "--lr"};
  EXPECT_EQ(did_you_mean("--batch_size", flags), " Did you mean --batch-size?");
  EXPECT_EQ(did_you_mean("--epcohs", flags), " Did you mean --epochs?");
  EXPECT_EQ(did_you_mean("--beta3", flags), " Did you mean --beta1 or --beta2?");
  EXPECT_EQ(did_you_mean("--colour", flags), "");
}

}  // namespace diptych::testing
