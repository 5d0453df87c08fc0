#include "data/shards/shards.h"

#include <set>

#include "data/samples.h"
#include "data/shards/pattern.h"
#include "support/shards.h"

namespace diptych::testing {
namespace {

using Strings = std::vector<std::string>;

Strings take(SampleStream& stream, int count = INT32_MAX) {
  Strings captions;
  while (std::ssize(captions) < count) {
    const std::optional<Sample> sample = stream.next();
    if (!sample) break;
    captions.push_back(fetched(*sample).caption);
  }
  return captions;
}

// 20 shards of unequal sizes, with 110 samples in all.
class Shards : public ::testing::Test {
 protected:
  static constexpr int kSamples = 110;

  Shards() {
    for (int shard = 0; shard < 20; ++shard) {
      Members members;
      for (int i = 0; i <= shard / 2; ++i) {
        members.emplace_back(concat(i, ".jpg"), "image");
        members.emplace_back(concat(i, ".txt"), concat(shard, "/", i));
      }
      scratch_.write(string_printf("%02d.tar", shard), tar_of(members));
    }
  }

  std::string read(const std::string& tar, const std::string& prefix = "") const {
    const std::unique_ptr<Source> source =
        open_shards(prefix + scratch_.write("one.tar", tar), {.reading = {.retries = 0}});
    return join(take(*source->in_order({})), "|");
  }

  ScratchCache cache_;
  Scratch scratch_;
  std::string pattern_ = scratch_ / "{00..19}.tar";
};

}  // namespace

TEST(ShardPattern, ExpandsBraces) {
  EXPECT_EQ(join(expand_braces("{08..10}-{a,b{1..2}}")), "08-a, 08-b1, 08-b2, 09-a, 09-b1, 09-b2, 10-a, 10-b1, 10-b2");
  EXPECT_EQ(join(expand_braces("{10..6..2}{x}")), "10{x}, 8{x}, 6{x}");
  EXPECT_EQ(expand_shard_pattern("a{0..1}::b").size(), 2);
  EXPECT_TRUE(fails_with([] { expand_braces("{0..99999999999}"); }, "more than"));
  EXPECT_TRUE(fails_with([] { expand_braces("a{0..3.tar"); }, "never closed"));
  EXPECT_TRUE(fails_with([] { expand_shard_pattern("${NOT_SET}/0.tar"); }, "WDS_NOT_SET"));
}

TEST_F(Shards, GroupMembersByKey) {
  EXPECT_EQ(read(tar_of({{"._a.jpg", "x"},
                         {"d.1/a.JPG", "x"},
                         {"d.1/a.json", "{"},
                         {"d.1/a.txt", "first"},
                         {"README", ""},
                         {"b.txt", "has no image"},
                         {"c.txt", "second"},
                         {"c.png", "x"},
                         {"c.txt", "third"},
                         {"c.png", "x"}})),
            "first|second|third");
}

TEST_F(Shards, ArchivesEndToEndAreOne) {
  EXPECT_EQ(read(read_file(scratch_ / "00.tar") + read_file(scratch_ / "02.tar")), "0/0|2/0|2/1");
}

TEST_F(Shards, FaultsAreNamed) {
  EXPECT_TRUE(fails_with([&] { read(tar_of({{"a.jpg", "x"}})); }, "one.tar has an image and a caption"));
  EXPECT_TRUE(fails_with([&] { read(tar_of({})); }, "one.tar has no samples"));
  EXPECT_TRUE(fails_with([&] { read(std::string(2000, 'x')); }, "one.tar: not a whole tar archive"));
  EXPECT_TRUE(fails_with([&] { open_shards(scratch_ / "{19..21}.tar", {}); }, "20.tar"));
  EXPECT_TRUE(
      fails_with([&] { read(read_file(scratch_ / "03.tar"), "pipe:f() { cat $1; exit 3; }; f "); }, "status 3"));
}

TEST_F(Shards, EveryCutIsNoticed) {
  const std::string tar = tar_of({{"a.txt", "a"}, {"a.jpg", std::string(20000, 'x')}, {"b.txt", "b"}, {"b.jpg", "x"}});
  for (size_t size = 0; size <= tar.size() - 1024; size += 256) {
    EXPECT_TRUE(fails_with([&] { read(tar.substr(0, size)); }, "one.tar")) << size;
    EXPECT_TRUE(fails_with([&] { read(tar.substr(0, size), "pipe:cat "); }, "one.tar")) << size;
  }
}

TEST_F(Shards, EachPassHasEverySampleOnceInANewOrder) {
  const std::unique_ptr<Source> source = open_shards(pattern_, {});
  const Strings stored = take(*source->in_order({}));
  ASSERT_EQ(stored.size(), kSamples);
  const auto stream = source->shuffled({.seed = 1}, {});
  const std::vector<Strings> passes{take(*stream, kSamples), take(*stream, kSamples),
                                    take(*source->shuffled({.seed = 1, .epoch = 1}, {}), kSamples),
                                    take(*source->shuffled({.seed = 2}, {}), kSamples), stored};
  for (const Strings& pass : passes) EXPECT_TRUE(std::ranges::is_permutation(pass, stored));
  EXPECT_EQ(std::set(passes.begin(), passes.end()).size(), passes.size());
}

TEST_F(Shards, APositionResumesExactly) {
  for (const std::string prefix : {"", "pipe:cat "}) {
    const std::unique_ptr<Source> source = open_shards(prefix + pattern_, {.resampled = !prefix.empty()});
    const Strings all = take(*source->shuffled({.seed = 5}, {}), 200);
    const auto stream = source->shuffled({.seed = 5}, {});
    for (int done = 0; done < 160; done += std::ssize(take(*stream, prefix.empty() ? 1 : 13))) {
      EXPECT_EQ(take(*source->shuffled({.seed = 5, .start = stream->position()}, {}), 40),
                Strings(all.begin() + done, all.begin() + done + 40));
    }
  }
}

// Checkpoints store positions in this order.
TEST_F(Shards, TheOrderIsPartOfTheCheckpointFormat) {
  EXPECT_EQ(join(take(*open_shards(pattern_, {})->shuffled({.seed = 7, .epoch = 3, .start = {4, 2}}, {}), 6)),
            "4/1, 1/0, 12/2, 9/2, 7/3, 17/2");
}

TEST_F(Shards, AShardThatBreaksOffMovesNoOtherSampleIfItsCountIsKnown) {
  const Strings whole = take(*open_shards(pattern_, {})->shuffled({}, {}), kSamples + 20);
  scratch_.write("19.tar", read_file(scratch_ / "19.tar").substr(0, 9000));
  scratch_.write("19_stats.json", R"({"successes": 10})");
  const auto source = open_shards(pattern_, {});
  const auto stream = source->shuffled({}, {});
  int lost = 0;
  for (int i = 0; i < kSamples; ++i) {
    const Sample sample = fetched(stream->next().value_or(Sample()));
    if (sample.read_error.empty()) {
      EXPECT_EQ(sample.caption, whole[i]);
      continue;
    }
    Random random(Draw::kReplacement, {++lost});
    EXPECT_TRUE(whole[i].starts_with("19/") && sample.read_error.find("19.tar") != std::string::npos);
    EXPECT_FALSE(fetched(stream->spares()(random)).caption.empty());
  }
  EXPECT_EQ(lost, 6);
}

TEST_F(Shards, ARetryMustGiveTheSameSamples) {
  const std::string command = concat("pipe:cd ", scratch_ / "", "; mkdir tried 2>&- && head -c 5000 19.tar || cat ");
  EXPECT_EQ(take(*open_shards(command + "19.tar", {})->in_order({})).size(), 10);
  fs::remove(scratch_ / "tried");
  const auto changed = open_shards(command + "00.tar", {.reading = {.retries = 1}});
  EXPECT_TRUE(fails_with([&] { take(*changed->in_order({})); }, "gave other samples"));
}

TEST_F(Shards, OnlyStreamsAndLargeUncountedJobsAreDealtOut) {
  const auto lanes = [](const Source& source, int64_t ranks) { return source.start(ranks).deal.lanes; };
  ShardSource local(pattern_, {});
  EXPECT_EQ(lanes(local, 8), 1);
  EXPECT_EQ(lanes(local, 32), 2);
  scratch_.write("__len__", "110");
  EXPECT_EQ(local.count(here), kSamples);
  EXPECT_EQ(lanes(local, 32), 1);
  EXPECT_EQ(lanes(ShardSource("pipe:cat " + pattern_, {}), 2), 2);
}

TEST_F(Shards, TheNextWindowOpensEarlyIfItWillBeNeeded) {
  const auto source = open_shards(concat("pipe:printf x >> ", scratch_ / "opened", "; cat ", pattern_), {});
  const Strings expected = take(*source->shuffled({}, {}), 2 * kSamples);
  EXPECT_EQ(take(*source->shuffled({.wanted = int64_t{2} * kSamples}, {}), 2 * kSamples), expected);
  for (const auto& [wanted, opened] : {std::pair{5, 7}, {kSamples, 14}}) {
    fs::remove(scratch_ / "opened");
    source->shuffled({.wanted = wanted}, {})->next();
    EXPECT_EQ(fs::file_size(scratch_ / "opened"), opened);
  }
}

TEST_F(Shards, FactorsWeighSources) {
  const auto source =
      open_shards(scratch_ / "00.tar::" + scratch_ / "01.tar", {.resampled = true, .upsampling_factors = {1, 3}});
  EXPECT_NEAR(static_cast<double>(std::ranges::count(take(*source->shuffled({}, {}), 2000), "1/0")), 1500, 80);
}

TEST_F(Shards, AStaleCountIsNotBelieved) {
  const auto count = [&](const char* shards) { return ShardSource(scratch_ / shards, {}).count(here); };
  for (const auto& [file, text] : {std::pair{"19_stats.json", R"({"successes": 4})"},
                                   {"__len__", "13"},
                                   {"__len__", "110"},
                                   {"sizes.json", R"({"18.tar": 10, "19.tar": 9})"},
                                   {"sizes.json", R"({"18.tar": 11, "19.tar": 10})"}}) {
    scratch_.write(file, text);
    EXPECT_EQ(count("{18..19}.tar"), 20) << text;
  }
  // Other programs count a sample that has no caption, and a shard that breaks off keeps its count.
  scratch_.write("18.tar", tar_of({{"0.jpg", "image"}, {"0.txt", "text"}, {"1.jpg", "image"}}));
  scratch_.write("19.tar", read_file(scratch_ / "19.tar").substr(0, 9000));
  scratch_.write("sizes.json", R"({"18.tar": 2, "19.tar": 10})");
  EXPECT_EQ(count("{18..19}.tar"), 12);
}

TEST_F(Shards, OneThatHasGrownIsFoundAmongMany) {
  std::vector<std::string> entries;
  for (int i = 0; i < 200; ++i) {
    scratch_.write(concat("many/", i, ".tar"), read_file(scratch_ / (i == 77 ? "19.tar" : "02.tar")));
    entries.push_back(concat('"', i, ".tar\": 2"));
  }
  scratch_.write("many/sizes.json", concat('{', join(entries), '}'));
  EXPECT_EQ(ShardSource(scratch_ / "many", {}).count(here), 199 * 2 + 10);
}

TEST_F(Shards, CountsComeFromFilesBesideThem) {
  const std::string two = scratch_ / "{02..03}.tar";
  EXPECT_EQ(open_shards(two, {})->size(), std::nullopt);
  scratch_.write("__len__", "9\n");
  EXPECT_EQ(open_shards(two, {})->size(), 9);
  scratch_.write("sizes.json", R"({"02.tar": 2, "03.tar": 3, "04.tar": 100})");
  EXPECT_EQ(open_shards(two, {})->size(), 5);
  fs::remove(scratch_ / "__len__");
  EXPECT_EQ(open_shards(pattern_, {})->size(), std::nullopt);
}

}  // namespace diptych::testing
