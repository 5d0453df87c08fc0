#include "formats/embedding_cache.h"

#include "support/files.h"

namespace diptych {
namespace {

void add_one(EmbeddingCache& cache, int64_t digest) {
  const std::vector row(3, static_cast<float>(digest));
  cache.add(std::array{EmbeddingCache::Record{digest, row, "/a/file.png"}});
}

std::vector<int64_t> digests_in(const fs::path& path) {
  const EmbeddingCache cache(path, {3});
  std::vector<int64_t> found;
  for (int64_t digest = 0; digest < 10; ++digest) {
    if (!cache.find(digest).empty() && cache.find(digest)[2] == static_cast<float>(digest)) found.push_back(digest);
  }
  return found;
}

TEST(EmbeddingCache, LosesOnlyTheRecordThatAKilledProcessLeftHalfWritten) {
  const testing::Scratch scratch;
  for (int missing = 1; missing < 52; ++missing) {
    const fs::path path = scratch / concat(missing);
    EmbeddingCache cache(path, {3});
    for (const int64_t digest : {1, 2}) add_one(cache, digest);
    fs::resize_file(path, fs::file_size(path) - missing);
    for (const int64_t digest : {3, 4, 5}) add_one(cache, digest);
    EXPECT_EQ(digests_in(path), (std::vector<int64_t>{1, 3, 4, 5})) << missing;
  }
}

TEST(EmbeddingCache, GoesOnWhenAnotherProcessPrunes) {
  const testing::Scratch scratch;
  EmbeddingCache first(scratch / "cache", {3, "model"});
  for (const int64_t digest : {1, 2}) add_one(first, digest);
  EmbeddingCache second(scratch / "cache", {3, "model"});
  EXPECT_EQ(first.prune([](const EmbeddingCache::Record& record) { return record.digest == 2; }), 1);
  add_one(second, 3);
  EXPECT_EQ(digests_in(scratch / "cache"), (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(first.prune([](const EmbeddingCache::Record& /*record*/) { return false; }), 0);
  add_one(second, 4);
  EXPECT_EQ(second.find(1)[0], 1);
  EXPECT_EQ(digests_in(scratch / "cache"), std::vector<int64_t>{4});
  EXPECT_EQ(EmbeddingCache::header_of(scratch / "cache").model, "model");
}

}  // namespace
}  // namespace diptych
