#include <csignal>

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
  EXPECT_EQ(read_text_file(scratch.write("d", "\xFF\xFE\0\0\xE9\0\0\0"s)), "é");
  EXPECT_EQ(read_text_file(scratch.write("e", "\xEF\xBB\xBFé"), "cp1250"), "é");
}

TEST(TextFile, NeverGuessesAnEncoding) {
  const Scratch scratch;
  const auto read = [&](const std::string& bytes, const std::string& encoding = "") {
    return read_text_file(scratch.write("a", bytes), encoding);
  };
  EXPECT_TRUE(fails_with([&] { read("fine\r\nKo\xE8ka"); }, "line 2 is not UTF-8 text"));
  EXPECT_TRUE(fails_with([&] { read("a\0\xE9\0"s); }, "--encoding"));
  EXPECT_EQ(read("Ko\xE8ka", "cp1250"), "Kočka");
  EXPECT_EQ(read("Ko\xE8ka", "latin-1"), "Koèka");
  EXPECT_EQ(read("Kočka", "utf8"), "Kočka");
  EXPECT_EQ(read("a\0\xE9\0"s, "utf-16le"), "aé");
  EXPECT_EQ(read("ca", "cp1258"), "ca");  // Its decoder holds the last letter back.
  EXPECT_EQ(read(std::string(9000, '\xE8'), "cp1250").size(), 18000);
  EXPECT_TRUE(fails_with([&] { read("\x94\x4C\n\n\x94", "shift_jis"); }, "line 3 is not shift_jis text"));
  EXPECT_TRUE(fails_with([&] { read("a", "klingon"); }, "no encoding 'klingon'"));
  EXPECT_TRUE(fails_with([&] { read("PK\3\4"); }, "workbook"));
}

TEST(Process, AStatusThatWasThrownAwayIsNoSuccess) {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_TRUE(fails_with([] { run_command({"false"}, 60); }, "cannot learn whether false succeeded"));
  std::signal(SIGCHLD, SIG_DFL);
}

TEST(Process, InheritsNoIgnoredSignal) {
  std::signal(SIGTERM, SIG_IGN);
  EXPECT_EQ(run_command({"sh", "-c", "kill $$"}, 60).status, 128 + SIGTERM);
  std::signal(SIGTERM, SIG_DFL);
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
