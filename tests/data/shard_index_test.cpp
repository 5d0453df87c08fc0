#include <future>

#include "data/datasets.h"
#include "data/loader.h"
#include "data/samples.h"
#include "data/shards/index_cache.h"
#include "support/shards.h"

namespace diptych::testing {
namespace {

// By this process, from files of any kind.
int64_t bytes_read_by(const std::function<void()>& work) {
  const auto so_far = [] { return std::stoll(read_file("/proc/self/io").substr(sizeof("rchar:"))); };
  const int64_t before = so_far();
  work();
  return so_far() - before;
}

// The names within their shards, the start of the captions, and any errors.
std::string shuffled_samples(const Source& source, int count, const Shuffle& shuffle = {.seed = 2}) {
  std::string all;
  const auto stream = source.shuffled(shuffle, {});
  for (int i = 0; i < count; ++i) {
    const Sample sample = fetched(stream->next().value_or(Sample()));
    all += concat(fs::path(sample.name).filename().string(), " ", sample.caption.substr(0, 9), sample.read_error, "\n");
  }
  return all;
}

// Ten shards as img2dataset writes them, with images of about its size.
class IndexedShards : public ::testing::Test {
 protected:
  static constexpr int kShards = 10, kSamplesEach = 16, kSamples = kShards * kSamplesEach;

  IndexedShards() {
    for (int shard = 0; shard < kShards; ++shard) write_shard(shard, "old");
  }

  void write_shard(int shard, const std::string& word) const {
    Members members;
    for (int i = 0; i < kSamplesEach; ++i) {
      const std::string key = concat(shard, "_", i);
      // A new shard has the same size, with its samples in other places.
      const size_t padding = 20'000 + size_t{512} * (word == "old" ? i : kSamplesEach - 1 - i);
      members.emplace_back(key + ".jpg", jpeg_ + std::string(padding, '\0'));
      members.emplace_back(key + ".json", std::string(600, ' '));
      members.emplace_back(key + ".txt", concat(word, " ", key));
    }
    data_.write(concat(shard, ".tar"), tar_of(members));
  }

  // An epoch, with each rank's loader on a source of its own.
  int64_t bytes_of_epoch(int64_t ranks) const {
    const auto read_share = [&](int64_t rank) {
      const auto source = open_pairs(on_rank({.address = pattern_}, rank));
      const LoaderOptions options{
          .batch_size = 2, .workers = 1, .preprocess = {.size = {8, 8}}, .share = {rank, ranks, 2}};
      Loader loader(*source, options, EpochPlan{.batches = kSamples / ranks / 2, .ranks = ranks});
      while (const std::optional<Batch> batch = loader.next()) {
        EXPECT_EQ(join(batch->faults), "");
        EXPECT_TRUE(batch->names[0].ends_with(".jpg")) << batch->names[0];
      }
    };
    return bytes_read_by([&] {
      std::vector<std::future<void>> all(ranks);
      for (int64_t rank = 0; rank < ranks; ++rank) all[rank] = std::async(std::launch::async, read_share, rank);
      for (std::future<void>& one : all) one.get();
    });
  }

  fs::path folder() const { return cache_ / "diptych/indexes"; }
  std::vector<fs::path> cached() const { return {fs::directory_iterator(folder()), fs::directory_iterator()}; }
  std::string local(int count = kSamples) const { return shuffled_samples(ShardSource(pattern_, {}), count); }
  std::string streamed(int count = kSamples) const {
    return shuffled_samples(ShardSource("pipe:cat " + pattern_, {}), count);
  }

  ScratchCache cache_;
  Scratch data_;
  std::string jpeg_ = fixture("ramp.jpg");
  std::string pattern_ = data_ / "{0..9}.tar";
};

}  // namespace

TEST_F(IndexedShards, RanksTogetherReadWhatOneDoes) {
  const auto first_epoch = static_cast<double>(bytes_of_epoch(1)), later = static_cast<double>(bytes_of_epoch(1));
  EXPECT_NEAR(later, static_cast<double>(kShards * fs::file_size(data_ / "0.tar")), 0.01 * later);
  for (const int64_t ranks : {4, 16}) EXPECT_LT(bytes_of_epoch(ranks), 1.01 * later) << ranks;
  fs::remove_all(folder());
  EXPECT_LT(bytes_of_epoch(4), 1.1 * first_epoch);
  EXPECT_EQ(cached().size(), kShards);
  EXPECT_EQ(std::distance(fs::directory_iterator(data_ / ""), {}), kShards);
}

TEST_F(IndexedShards, GiveTheSamplesOfAStreamInItsOrder) {
  const std::string odd = tar_of({{"._a.jpg", "x"}, {"a.jpg", "x"}, {"README", ""}, {"a.txt", "first"}}) +
                          tar_of({{"b.txt", "no image"}, {"c.txt", "second"}, {"c.png", ""}, {"c.txt", "third"}}) +
                          tar_of({{"c.png", "x"}, {"c.mp4", std::string(900'000, 'x')}, {"d.jpg", "no text"}});
  data_.write("3.tar", odd);
  const std::string expected = streamed(2 * kSamples);
  ASSERT_NE(expected.find("c.png third\n"), std::string::npos);
  for (const char* state : {"made", "cached"}) {
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(local(2 * kSamples), expected) << state;
    EXPECT_NE(::testing::internal::GetCapturedStderr().find("3.tar: left out 2 of 5 samples"), std::string::npos);
    EXPECT_EQ(cached().size(), kShards);
  }
}

// With images of no bytes, a stream fills the pool just as a file does.
TEST_F(IndexedShards, CaptionsFillThePoolThoughTheyStayOnDisk) {
  Members members;
  for (int i = 0; i < 40; ++i) {
    members.emplace_back(concat(i, ".jpg"), "");
    members.emplace_back(concat(i, ".txt"), std::string(size_t{1} << 20, 'x'));
  }
  data_.write("0.tar", tar_of(members));
  pattern_ = data_ / "{0,0}.tar";
  EXPECT_EQ(local(8), streamed(8));
}

TEST_F(IndexedShards, SkippingIsTakingAndReadsNoSample) {
  const ShardSource source(pattern_, {});
  local();
  const auto stream = source.shuffled({.seed = 2}, {});
  EXPECT_LT(bytes_read_by([&] { stream->skip(kSamples - 1); }), 20 * kSamples);
  EXPECT_TRUE(local().ends_with(shuffled_samples(source, 1, {.seed = 2, .start = stream->position()})));
}

TEST_F(IndexedShards, AChangedShardGetsANewIndexThoughItsSizeAndTimeStay) {
  local();
  const fs::path shard = data_ / "4.tar";
  const auto [size, time] = std::pair(fs::file_size(shard), fs::last_write_time(shard));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A tick of the file system's clock.
  write_shard(4, "new");
  fs::last_write_time(shard, time);
  ASSERT_EQ(fs::file_size(shard), size);
  EXPECT_EQ(local(), streamed());
}

TEST_F(IndexedShards, AShardThatChangesWhileItIsOpenMixesNoSamplesUp) {
  const ShardSource source(data_ / "4.tar", {});
  for (const bool is_cut : {false, true}) {
    write_shard(4, "old");
    const auto stream = source.shuffled({}, {});
    stream->skip(1);
    is_cut ? fs::resize_file(data_ / "4.tar", 1000) : write_shard(4, "new");
    int errors = 0;
    for (int i = 1; i < kSamplesEach; ++i) {
      const Sample sample = fetched(stream->next().value_or(Sample()));
      const bool is_error = sample.read_error.find("4.tar") != std::string::npos;
      errors += is_error ? 1 : 0;
      EXPECT_TRUE(is_error || sample.caption == "new " + fs::path(sample.name).stem().string()) << sample.name;
    }
    EXPECT_GE(errors, is_cut ? kSamplesEach - 1 : kSamplesEach / 2);
  }
}

TEST_F(IndexedShards, ADamagedIndexIsMadeAgain) {
  const std::string expected = local();
  const fs::path file = cached()[0];
  const std::string whole = read_file(file);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 2;
    EXPECT_THROW(ShardIndex{flipped}, Error) << i;
    EXPECT_THROW(ShardIndex{whole.substr(0, i)}, Error) << i;
  }
  write_file_atomically(file, whole.substr(0, whole.size() - 5));
  EXPECT_EQ(local(), expected);
  EXPECT_EQ(read_file(file), whole);
}

// What docs/formats.md promises.
TEST_F(IndexedShards, FormatVersion1) {
  const std::string shard = data_.write("one.tar", tar_of({{"README", ""}, {"a.jpg", "x"}, {"a.txt", "abc"}}));
  ASSERT_TRUE(cache_index(shard, {}));
  const std::string bytes = read_file(cached().at(0));
  EXPECT_TRUE(cached()[0].filename().string().starts_with("v1-"));
  EXPECT_EQ(bytes.substr(0, 12), std::string("DIPTYCHI\1\0\0\0", 12));
  EXPECT_EQ(bytes.substr(16), std::string("\1\0\x80\4\x80\x10\3", 7));  // 1 sample; at 512, of 2,048 bytes; 3 of text.
  EXPECT_FALSE(is_index_cached(shard, {Annotation::kLabel}));
}

TEST_F(IndexedShards, ACacheThatCannotBeWrittenChangesNothing) {
  cache_.write("diptych", "a file in the folder's place");
  EXPECT_EQ(local(), streamed());
  ShardSource source(pattern_, {});
  const auto all_shards = static_cast<int64_t>(kShards * fs::file_size(data_ / "0.tar"));
  EXPECT_LT(bytes_read_by([&] { source.share_among(16, here); }), all_shards / 20);
  EXPECT_EQ(source.count(here), kSamples);
}

TEST_F(IndexedShards, ARankWaitsForTheIndexThatAnotherIsMaking) {
  const std::vector<std::string> shard{data_ / "0.tar"};
  cache_index(shard[0], {});
  fs::path file = cached().at(0);
  fs::remove(file);
  auto lock = std::make_unique<File>(file.replace_extension(".lock"), File::Mode::kAppend);
  lock->lock();
  auto waiting = std::async(std::launch::async, [&] { return indexes_of(shard, {}, {})[0].has_value(); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  lock.reset();  // As if its holder had been killed.
  EXPECT_TRUE(waiting.get());
}

TEST_F(IndexedShards, ManyRanksIndexAheadAndShareOneLane) {
  pattern_ = data_ / "{0..9}.tar::" + data_ / "{0..9}.tar";
  ShardSource source(pattern_, {});
  source.share_among(8, here);
  EXPECT_FALSE(fs::exists(folder()));
  source.share_among(32, here);
  EXPECT_EQ(cached().size(), kShards);
  EXPECT_EQ(source.start(32).deal.lanes, 1);

  // Every rank would have to unpack a shard that is compressed in spite of its name.
  data_.write("plain", read_file(data_ / "5.tar"));
  const auto packed = open_stream(concat("pipe:gzip -c ", data_ / "plain", " > ", data_ / "5.tar"));
  char nothing = 0;
  packed->read(&nothing, 1);
  ShardSource mixed(pattern_, {});
  mixed.share_among(32, here);
  EXPECT_EQ(mixed.start(32).deal.lanes, 2);
  EXPECT_EQ(shuffled_samples(mixed, kSamples),
            shuffled_samples(ShardSource("pipe:cat " + data_ / "{0..9}.tar::pipe:cat " + data_ / "{0..9}.tar", {}),
                             kSamples));
}

TEST_F(IndexedShards, CountingLeavesTheIndexes) {
  EXPECT_EQ(ShardSource(pattern_, {}).count(here), kSamples);
  EXPECT_EQ(cached().size(), kShards);
}

TEST_F(IndexedShards, OnlyRank0LooksForEveryFile) {
  data_.write("a.jpg", jpeg_);
  const std::string table = data_.write("pairs.csv", "filepath,title\na.jpg,one\nmissing.jpg,two\n");
  for (const std::string& address : {table, data_ / "{0..10}.tar"}) {
    EXPECT_TRUE(fails_with([&] { open_pairs(on_rank({.address = address}, 0)); }, "cannot find"));
    const auto source = open_pairs(on_rank({.address = address}, 1));
    EXPECT_TRUE(read_bytes(source->in_order({})->next().value_or(Sample()).image).starts_with(jpeg_));
  }
  fs::remove(data_ / "a.jpg");
  for (const std::string& address : {table, data_ / "{10..11}.tar"})
    EXPECT_TRUE(fails_with([&] { open_pairs(on_rank({.address = address}, 1)); }, "cannot find"));
}

TEST_F(IndexedShards, EveryRankTakesATablesPathsFromTheSameFolder) {
  const fs::path before = fs::current_path();
  const std::string table = data_.write("table/pairs.csv", "filepath,title\na.jpg,one\nb.jpg,two\n");
  for (const char* name : {"table/a.jpg", "table/b.jpg"}) data_.write(name, "beside");
  for (const auto& [name, expected] : {std::pair{"work/a.jpg", "beside"}, {"work/b.jpg", "here"}}) {
    fs::current_path(fs::path(data_.write(name, "here")).parent_path());
    for (const int64_t rank : {0, 1}) {
      const auto source = open_pairs(on_rank({.address = table}, rank));
      EXPECT_EQ(read_bytes(source->in_order({})->next().value_or(Sample()).image), expected) << rank;
    }
  }
  fs::current_path(before);
}

}  // namespace diptych::testing
