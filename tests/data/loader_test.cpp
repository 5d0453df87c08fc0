#include "data/loader.h"

#include <atomic>

#include "data/indexed_source.h"
#include "data/shards/shards.h"
#include "image/augment.h"
#include "image/quick_augment.h"
#include "support/files.h"

namespace diptych::testing {
namespace {

constexpr int64_t kBatchSize = 4;

std::unique_ptr<Source> ramps(int64_t size, std::atomic<int64_t>* reads = nullptr, int64_t bad = -1) {
  return indexed_source(size, [=, png = fixture("ramp.png")](int64_t i) {
    if (reads != nullptr) ++*reads;
    return Sample{.name = concat("sample", i), .image = i == bad ? png.substr(0, 60) : png, .caption = concat("n ", i)};
  });
}

LoaderOptions with_workers(int64_t workers) {
  return {.batch_size = kBatchSize, .workers = workers, .preprocess = {.size = {8, 8}}};
}

EpochPlan plan(int64_t batches) {
  return {.shuffle = {.seed = 3},
          .augment = {.scale = {0.2, 1},
                      .color_jitter = {0.4, 0.4, 0.4, 0.1},
                      .color_jitter_prob = 0.8,
                      .flip_prob = 0.5,
                      .erase_prob = 0.5,
                      .erase_count = 2},
          .batches = batches};
}

// Everything in each batch, as text.
std::vector<std::string> contents(Loader& loader) {
  std::vector<std::string> batches;
  while (const std::optional<Batch> batch = loader.next()) {
    batches.push_back(join(batch->names) + join(batch->tokens.ids) + join(batch->pixels.bytes, ""));
    for (const std::vector<Erasure>& erasures : batch->erasures) {
      batches.back() += '|';
      for (const auto& [box, values] : erasures) batches.back() += concat(box.left, ',', box.top, ',', join(values));
    }
  }
  return batches;
}

}  // namespace

TEST(Loader, BatchesDoNotDependOnWorkers) {
  const auto source = ramps(30);
  Loader alone(*source, with_workers(0), plan(20));
  const std::vector<std::string> expected = contents(alone);
  ASSERT_EQ(expected.size(), 20);
  for (const int64_t workers : {2, 3, 17}) {
    Loader several(*source, with_workers(workers), plan(20));
    EXPECT_EQ(contents(several), expected) << workers;
  }
}

TEST(Loader, GoesOnFromTheEndOfABatch) {
  const auto source = ramps(10);
  Loader whole(*source, with_workers(3), plan(6));
  whole.next();
  EpochPlan rest = plan(4);
  rest.shuffle.start = whole.next().value_or(Batch()).end;
  rest.first_sample = 2 * kBatchSize;
  Loader resumed(*source, with_workers(2), rest);
  EXPECT_EQ(contents(resumed), contents(whole));
}

TEST(Loader, EachSampleIsAugmentedAndErasedFromItsOwnRandomNumbers) {
  const std::string jpeg = fixture("ramp.jpg");
  const auto source = indexed_source(9, [&](int64_t /*index*/) { return Sample{.image = jpeg}; });
  const PreprocessConfig model = with_workers(3).preprocess;
  EpochPlan epoch = plan(5);
  epoch.version = 1;
  Loader loader(*source, with_workers(3), epoch);
  size_t boxes = 0;
  while (const std::optional<Batch> batch = loader.next()) {
    ASSERT_EQ(batch->erasures.size(), kBatchSize);
    for (int64_t i = 0; i < kBatchSize; ++i) {
      Random random(Draw::kAugmentation, {epoch.shuffle.seed, epoch.shuffle.epoch, batch->first_sample + i});
      const auto pixels = augment(decode_image(jpeg, PixelMode::kAsSeen), model, epoch.augment, random).pixels;
      EXPECT_TRUE(std::ranges::equal(batch->pixels.bytes.subspan(i * pixels.size(), pixels.size()), pixels));
      const std::vector<Erasure> erasures = random_erasures(model, epoch.augment, random);
      EXPECT_TRUE(std::ranges::equal(batch->erasures[i], erasures, {}, &Erasure::values, &Erasure::values));
      boxes += erasures.size();
    }
  }
  EXPECT_GT(boxes, 5);
}

TEST(Loader, CropsJpegsQuicklyUnlessPixelsAreRawOrTheRunIsOlder) {
  const std::string jpeg = fixture("ramp.jpg");
  const auto source = indexed_source(9, [&](int64_t /*index*/) { return Sample{.image = jpeg}; });
  const auto first_image = [&](PixelMode mode, int64_t version) {
    const LoaderOptions options{.batch_size = 1, .pixel_mode = mode, .preprocess = {.size = {4, 4}}};
    const Batch batch = Loader(*source, options, EpochPlan{.batches = 1, .version = version}).next().value_or(Batch());
    return std::vector(batch.pixels.bytes.begin(), batch.pixels.bytes.end());
  };
  Random random(Draw::kAugmentation, {0, 0, 0}), same = random;
  const auto exact = augment(decode_image(jpeg, PixelMode::kAsSeen), {.size = {4, 4}}, {}, random).pixels;
  std::vector<uint8_t> quick(exact.size());
  quick_augment(jpeg, {.size = {4, 4}}, {}, same, quick);
  ASSERT_NE(quick, exact);
  EXPECT_EQ(first_image(PixelMode::kAsSeen, kLoaderVersion), quick);
  EXPECT_EQ(first_image(PixelMode::kRaw, kLoaderVersion), exact);
  EXPECT_EQ(first_image(PixelMode::kAsSeen, 1), exact);
}

TEST(Loader, EvaluationGivesEachSampleOnceInOrder) {
  for (const int64_t size : {0, 1, 8, 9}) {
    const auto source = ramps(size);
    Loader loader(*source, with_workers(3));
    int64_t seen = 0;
    while (const std::optional<Batch> batch = loader.next()) {
      for (const std::string& name : batch->names) EXPECT_EQ(name, concat("sample", seen++));
      EXPECT_EQ(batch->pixels.bytes.size(), batch->size() * 8 * 8 * 3);
    }
    EXPECT_EQ(seen, size);
  }
}

TEST(Loader, ReadsOnlyAFewBatchesAhead) {
  std::atomic<int64_t> reads = 0;
  const auto source = ramps(100000, &reads);
  Loader loader(*source, with_workers(3));
  for (int64_t taken = 1; taken < 20; ++taken) {
    loader.next();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    EXPECT_LE(reads, (taken + 1) * kBatchSize + 32);  // Small batches are filled 32 samples at a time.
  }
}

TEST(Loader, ABadSampleFailsItsOwnBatchByName) {
  const auto source = ramps(100, nullptr, 5);
  Loader loader(*source, with_workers(8));
  EXPECT_TRUE(loader.next());
  EXPECT_TRUE(fails_with([&] { loader.next(); }, "sample5: cannot decode the PNG: the file is truncated"));
}

TEST(Loader, InTrainingABadSampleIsReplacedInItsOwnSlot) {
  const auto good = ramps(16), bad = ramps(16, nullptr, 5);
  Loader clean(*good, with_workers(1), plan(4)), flawed(*bad, with_workers(3), plan(4));
  std::vector<std::string> faults;
  while (const std::optional<Batch> expected = clean.next()) {
    const Batch batch = flawed.next().value_or(Batch());
    // The pictures are alike, and each slot keeps its augmentation.
    ASSERT_TRUE(std::ranges::equal(batch.pixels.bytes, expected->pixels.bytes));
    for (int64_t i = 0; i < kBatchSize; ++i) {
      EXPECT_EQ(std::ranges::equal(batch.tokens[i], expected->tokens[i]), expected->names[i] != "sample5");
    }
    std::ranges::copy(batch.faults, std::back_inserter(faults));
  }
  EXPECT_EQ(join(faults), "sample5: cannot decode the PNG: the file is truncated");
  EXPECT_TRUE(fails_with([] { Loader(*ramps(1, nullptr, 0), with_workers(1), plan(1)).next(); }, "Nor could"));
}

TEST(Loader, SharesTogetherAreTheWholeOrder) {
  const auto source = ramps(10, nullptr, 5);
  Loader whole(*source, with_workers(2), plan(18));
  const std::vector<std::string> expected = contents(whole);
  for (int64_t rank = 0; rank < 3; ++rank) {
    LoaderOptions options = with_workers(2);
    options.share = {.index = rank, .readers = 3, .run = 2 * kBatchSize};
    EpochPlan part = plan(6);
    part.first_sample = rank * options.share.run;
    part.ranks = 3;
    Loader loader(*source, options, part);
    const std::vector<std::string> own = contents(loader);
    ASSERT_EQ(own.size(), 6);
    for (size_t i = 0; i < own.size(); ++i) EXPECT_EQ(own[i], expected[i / 2 * 6 + rank * 2 + i % 2]);
  }
}

TEST(Loader, NamesASourceThatStalls) {
  const auto source = open_shards("pipe:sleep 1000", {});
  EXPECT_TRUE(
      fails_with([&] { Loader(*source, {.stall_seconds = 0.1}).next(); }, "(--stall-timeout): shard pipe:sleep 1000"));
}

TEST(Loader, ASourceThatIsSlowToGiveItsFirstSampleHasNotStalled) {
  const Scratch scratch;
  const std::string tar = scratch.write("a.tar", tar_of({{"a.png", fixture("ramp.png")}, {"a.txt", "a"}}));
  const auto source = open_shards(concat("pipe:for i in $(seq 30); do cat ", tar, "; sleep 0.05; done"), {});
  LoaderOptions options = with_workers(1);
  options.stall_seconds = 1;
  EXPECT_TRUE(Loader(*source, options, plan(1)).next());
}

TEST(Loader, EndsWhileItsSourceIsStalled) {
  const Scratch scratch;
  const auto source = open_shards(concat("pipe:touch ", scratch / "started", "; sleep 1000"), {});
  const auto start_and_drop = [&] {
    const Loader loader(*source, with_workers(2));
    while (!fs::exists(scratch / "started")) std::this_thread::yield();
  };
  EXPECT_NO_THROW(start_and_drop());
}

}  // namespace diptych::testing
