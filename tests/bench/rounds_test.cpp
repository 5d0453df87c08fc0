#include "bench/reports.h"
#include "bench/result.h"
#include "bench/spec.h"
#include "support/files.h"

namespace diptych::bench {
namespace {

class Rounds : public ::testing::Test {
 protected:
  Result run(const std::string& entry) {
    const Surroundings surroundings{{{"PATH", environment("PATH")}}, {"diptych"}, scratch_ / "logs"};
    benchmark_ = read_specs({scratch_.write("spec.yml", "a:" + entry)}, surroundings).at(0);
    return run_benchmark(benchmark_);
  }

  std::string file(const std::string& name) const { return read_file(scratch_ / name); }

 private:
  testing::Scratch scratch_;
  Benchmark benchmark_;
};

TEST(RelativeSpeed, IsOfEachRoundAgainstTheFastestBaseline) {
  const std::vector<Scores> scores{
      {"own", {{"m", {2, 12, 6, 8}}}}, {"low", {{"m", {1, 1, 99, 1}}}}, {"high", {{"m", {4, 4, 3, 8}}}}};
  const RelativeSpeed rate = relative_speed(scores, "m", false);
  EXPECT_EQ(rate.baseline, "high");
  EXPECT_EQ(std::tie(rate.ratio.median, rate.ratio.least, rate.ratio.most), std::tuple(1.5, 0.5, 3));
  const RelativeSpeed time = relative_speed(scores, "m", true);
  EXPECT_EQ(time.baseline, "low");
  EXPECT_DOUBLE_EQ(time.ratio.median, (1.0 / 2 + 1.0 / 8) / 2);
}

TEST_F(Rounds, GoBackAndForthAfterTheCheck) {
  const Result result = run(R"(
  setup: sh -c 'printf s >> order; echo a note'
  cmd: sh -c 'printf A >> order; printf "rate 6"'
  baseline: sh -c 'printf B >> order; echo rate 4 >&2'
  check: sh -c 'printf c >> order'
  warmup: 1
  min_ratio: 1.6
  data: {throughput: {regexp: 'rate (.*)'}}
  derived: {twice: {expr: '2 * {throughput}'}})");
  EXPECT_EQ(file("order"), "sABcABBAAB");
  EXPECT_EQ(result.scores.at(1).rounds.at("twice"), (std::vector<double>{8, 8, 8}));
  EXPECT_EQ(result.notes, Words{"a note"});
  EXPECT_EQ(result.failure, "its speed is 1.5 times that of baseline, and min_ratio is 1.6");
}

TEST_F(Rounds, AreNotPlayedAfterAFailedCheck) {
  const Result result = run(" {cmd: echo once, warmup: 1, check: sh -c 'echo they differ >&2; exit 3'}");
  EXPECT_TRUE(result.failure.starts_with("check: exited with status 3: they differ")) << result.failure;
  EXPECT_EQ(file("logs/a/stdout"), "once\n");
}

TEST_F(Rounds, NameWhatHasFailed) {
  const std::vector<std::pair<std::string, std::string>> failures{
      {"cmd: no-such-program", "cmd: cannot start no-such-program: No such file"},
      {"cmd: ls, env: {PATH: /nowhere}", "cannot start ls"},
      {"cmd: ls, location: nowhere", "nowhere, is not a folder"},
      {"cmd: ls $A", "not set: A"},
      {"cmd: sh -c 'kill -9 $$'", "status 137"},
      {"cmd: echo 1, baseline: echo, data: {m: {regexp: '(1)'}}", "baseline: m is missing"},
      {"cmd: echo 0, baseline: echo 1, data: {latency: {regexp: '(.)'}}", "only values above 0"},
      {"cmd: ls, derived: {d: {expr: 1 / 0}}", "d is inf"},
      {"cmd: echo 1, turns: {until: '(1)'}", "ended before its turns were over"},
      {"cmd: sleep 600, turns: {until: '(1)'}, timeout: 0.01", "timed out"},
  };
  for (const auto& [keys, part] : failures) {
    const std::string failure = run(" {" + keys + "}").failure;
    EXPECT_NE(failure.find(part), std::string::npos) << failure;
  }
}

TEST_F(Rounds, GiveTheShareOfThePeak) {
  const Result result = run(R"(
  setup: "echo work: 3 GB"
  cmd: yes 5
  peak: "yes work: 7 GB"
  turns: {until: '(5)', steps: 10})");
  ASSERT_EQ(result.failure, "");
  const ShareOfPeak share = result.share.value_or(ShareOfPeak());
  EXPECT_EQ(share.used, 3 * spread_of(result.scores.at(0).rounds.at(kThroughput)).median);
  EXPECT_GT(share.peak, 0);
  EXPECT_NE(as_table(result).find(" GB/s\n"), std::string::npos);
}

}  // namespace
}  // namespace diptych::bench
