#include "io/process.h"
#include "io/stream.h"
#include "io/text_file.h"
#include "support/files.h"

namespace diptych::testing {
namespace {

using namespace std::string_literals;

std::string read_all(const std::string& address, const std::stop_token& stop = {}) {
  const std::unique_ptr<ByteStream> stream = open_stream(address, stop);
  std::string all;
  std::string buffer(7, '\0');
  while (const size_t got = stream->read(buffer.data(), buffer.size())) all += buffer.substr(0, got);
  return all;
}

}  // namespace

TEST(AtomicFile, KeepsTheOldContentUntilCommitted) {
  const Scratch scratch;
  const std::string path = scratch.write("file", "old");
  AtomicFile(path).file().write("abandoned");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / ""), {}), 1);
  write_file_atomically(path, "new");
  EXPECT_EQ(read_file(path), "new");
}

TEST(DuplicateFile, KeepsItsContentWhenTheOriginalIsReplaced) {
  const Scratch scratch;
  for (int again = 0; again < 2; ++again) duplicate_file(scratch.write("a", "old"), scratch / "b");
  write_file_atomically(scratch / "a", "new");
  EXPECT_EQ(read_file(scratch / "b"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / ""), {}), 2);
}

TEST(Process, TakesWordsAsTheyAreAndNeverBlocksAWriter) {
  const CommandResult result = run_command({"sh", "-c", "echo \"$0\" >&2; exit 3", "$HOME; `x`"}, 60);
  EXPECT_EQ(std::pair(result.status, result.output), std::pair(3, "$HOME; `x`\n"s));
  EXPECT_TRUE(fails_with([] { run_command({"sleep", "1000"}, 0.1); }, "sleep has been silent for 0.1 seconds"));
  const Process deaf({"sleep", "1000"}, Process::Link::kInputAndOutput);
  EXPECT_LT(deaf.offer(std::string(1 << 24, 'x')), 1 << 24);
  Process gone({"true"}, Process::Link::kInputAndOutput);
  EXPECT_EQ(gone.wait(), 0);
  EXPECT_TRUE(fails_with([&] { gone.offer("x"); }, "Broken pipe"));
}

TEST(TextFile, ReadsByteOrderMarks) {
  const Scratch scratch;
  EXPECT_EQ(read_text_file(scratch.write("a", "\xEF\xBB\xBFé")), "é");
  EXPECT_EQ(read_text_file(scratch.write("b", "\xFF\xFE\xE9\0\x3D\xD8\x00\xDE"s)), "é😀");
  EXPECT_EQ(read_text_file(scratch.write("c", "\xFE\xFF\0\xE9"s)), "é");
  EXPECT_EQ(read_text_file(scratch.write("d", "a\0\xE9\0"s)), "aé");
}

TEST(TextFile, ReadsWindows1252UnlessItMayBeAnotherEncoding) {
  const Scratch scratch;
  const auto read = [&](const std::string& bytes) {
    return std::string(map_text_file(scratch.write("a", bytes)).bytes);
  };
  EXPECT_EQ(read("fine\n\x93\x63\x61\x66\xE9\x85\x94\xA0!"), "fine\n“café…”\u00A0!");
  EXPECT_TRUE(fails_with([&] { read("é\ncaf\xE9"); }, "line 2 is not UTF-8"));
  EXPECT_TRUE(fails_with([&] { read("fine\n\xEA\xEE\xF8\xEA\xE0"); }, "line 2 is not UTF-8"));  // Windows-1251
  EXPECT_TRUE(fails_with([&] { read("PK\3\4"); }, "workbook"));
}

TEST(Pipe, GivesTheOutputAndThenTheStatus) {
  EXPECT_EQ(read_all("pipe:printf 'more than seven bytes'"), "more than seven bytes");
  EXPECT_TRUE(fails_with([] { read_all("pipe:printf half; exit 3"); }, "status 3"));
}

TEST(Pipe, AWaitCanBeCancelled) {
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(fails_with([&] { read_all("pipe:sleep 1000", stop.get_token()); }, "cancelled"));
}

TEST(Stream, OtherSchemesPointToPipes) {
  EXPECT_TRUE(fails_with([] { open_stream("s3://bucket/0.tar"); }, "pipe:aws s3 cp s3://bucket/0.tar"));
}

}  // namespace diptych::testing
