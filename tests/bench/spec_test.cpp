#include "bench/spec.h"

#include "bench/fields.h"
#include "support/files.h"

namespace diptych::bench {
namespace {

using testing::fails_with;

std::vector<Benchmark> read(const std::string& yaml) {
  const testing::Scratch scratch;
  return read_specs({scratch.write("spec.yml", yaml)},
                    {{{"N", "4"}}, {"/opt/my env/python", "-m", "diptych"}, "/logs"});
}

Words names_of(const std::vector<Benchmark>& benchmarks) {
  Words names;
  for (const Benchmark& benchmark : benchmarks) names.push_back(benchmark.name);
  return names;
}

double reduce(const Metric& metric, const Words& output, const Words& errors = {}) {
  Readings readings(metric);
  for (const std::string& line : errors) readings.read(Stream::kErrors, line);
  for (const std::string& line : output) readings.read(Stream::kOutput, line);
  return readings.reduce();
}

TEST(Expander, SplitsLikeAShellButNeverAValue) {
  Expander expander({{"size", "8"}, {"DIR", "no"}}, {{"DIR", "/my 'data' $X"}, {"EMPTY", ""}});
  EXPECT_EQ(expander.words("a\n $DIR/x \"${DIR}\" --b=\"c  d\" '' $EMPTY e\\ f \\$DIR 5$"),
            (Words{"a", "/my 'data' $X/x", "/my 'data' $X", "--b=c  d", "", "e f", "$DIR", "5$"}));
  EXPECT_EQ(expander.words("${EMPTY:-1} ${NONE:-${MORE:-{size}}} ${NONE:-} {size}-{00..{size}}.tar {{size}} {other}"),
            (Words{"1", "8", "8-{00..8}.tar", "{size}", "{other}"}));
  EXPECT_EQ(expander.words("'echo $i ${i%x} $EMPTY.'"), Words{"echo $i ${i%x} ."});
  EXPECT_TRUE(expander.unset().empty());
  expander.words("$A \"${B}\" ${EMPTY:-$C} ${DIR:-$D}");
  EXPECT_EQ(expander.unset(), (std::set<std::string>{"A", "B", "C"}));
}

TEST(Arithmetic, FollowsTheUsualOrder) {
  EXPECT_EQ(calculate("10 - 2 - 3 * -({a} + 1e1) / 4 / 2", [](const std::string&) { return 6.0; }), 14);
}

TEST(Readings, ReduceAsGraphcoresRunnerDoes) {
  const Pattern number(R"(x=(?P<value>\S+))");
  const Words lines{"x=9 x=1", "\xff none", "\xff x=+2e0", "x=4"};
  EXPECT_EQ(reduce({"throughput", number, 2}, lines), 6.5);
  EXPECT_EQ(reduce({"latency", number, 2}, lines), 1.5);
  EXPECT_EQ(reduce({"a", number, 2, Reduction::kMin}, lines), 1);
  EXPECT_EQ(reduce({"a", number, 2, Reduction::kValue}, lines, {"x=7"}), 9);
  EXPECT_EQ(reduce({"a", number, 2, Reduction::kFinal}, lines, {"x=7"}), 7);
  EXPECT_TRUE(fails_with([&] { reduce({"a", number, 4, Reduction::kFinal}, lines); }, "only 4 values"));
  EXPECT_TRUE(fails_with([&] { reduce({"a", number}, {"x=1", "x=fast"}); }, "a was 'fast'"));
}

TEST(Readings, SeeANanThatThePatternCannotMatch) {
  const Metric loss{"loss", Pattern(R"(loss: *(\d*\.\d*))"), 0, Reduction::kFinal};
  for (const std::string word : {"nan", "-nan", "NaN", "inf", "-Infinity"}) {
    EXPECT_TRUE(fails_with([&] { reduce(loss, {"loss: 1.5", "loss: " + word + " lr: 0.1", "loss: 1.0"}); }, word));
  }
  EXPECT_EQ(reduce(loss, {"INFO limit: inf loss: 1.5 scale: nan", "loss: information"}), 1.5);
}

TEST(Spec, MakesVariantsAndChoosesByName) {
  const std::vector<Benchmark> all = read(R"(
my_options: &common {cmd: "$DIPTYCH {b} {a} $M", env: {M: "m$N"}, timeout: "{a} * $N"}
rows: {<<: *common, parameters: [[b, a], [x, 1], [y z, 2]]}
cross: {<<: *common, parameters: {a: "1, 2", b: [p, q]}, timeout: ~}
long_conv: {cmd: x $UNSET, timeout: $LIMIT})");
  EXPECT_EQ(names_of(choose(all, {}, false)), (Words{"rows_a_1_b_x", "rows_a_2_b_y z", "cross_a_1_b_p", "cross_a_1_b_q",
                                                     "cross_a_2_b_p", "cross_a_2_b_q"}));
  EXPECT_EQ(choose(all, {}, true).size(), 7);
  EXPECT_EQ(names_of(choose(all, {"long_conv", "rows_a_2_b_y z", "rows"}, false)),
            (Words{"long_conv", "rows_a_2_b_y z", "rows_a_1_b_x"}));
  EXPECT_TRUE(fails_with([&] { choose(all, {"my_options"}, false); }, "found: rows, cross, long_conv"));
  EXPECT_EQ(all[1].contenders[0].words, (Words{"/opt/my env/python", "-m", "diptych", "y", "z", "2", "m4"}));
  EXPECT_EQ(all[1].timeout, 8);
  EXPECT_EQ(all[2].timeout, INFINITY);
  EXPECT_EQ(all[6].unset, (std::set<std::string>{"LIMIT", "UNSET"}));
}

TEST(Spec, MultipliesOnlyTheThroughputOfAnotherProgramUnderMpirun) {
  const auto times = [](const std::string& line) {
    return read("a: {cmd: " + line + "}")[0].contenders[0].throughput_times;
  };
  EXPECT_EQ(times("mpirun --tag-output --np 4 python train.py"), 4);
  EXPECT_EQ(times("mpirun --np 4 $DIPTYCH train"), 1);
  EXPECT_EQ(times("python train.py --np 4"), 1);
}

TEST(Spec, KeepsLogsInsideTheirFolder) {
  EXPECT_EQ(read("../x: {cmd: a}")[0].contenders[0].logs, "/logs/_.._x");
  EXPECT_TRUE(fails_with([] { read("a/b: {cmd: a}\na b: {cmd: a}"); }, "would be logged as a_b"));
}

TEST(Spec, NamesEachFault) {
  const std::vector<std::pair<std::string, std::string>> faults{
      {"cmd: ~", "spec.yml: a: it has no cmd"},
      {"cmd: [x]", "cmd: it must be text"},
      {"cmd: x \"y", "cmd: a \" is never closed"},
      {"cmd: x ${N:=1}", "is not $NAME"},
      {"timeot: 1", "timeot: there is no such key"},
      {"timeout: 1m", "timeout: '1m' is not a number"},
      {"timeout: 0", "above 0"},
      {"repeats: 1.5", "whole number"},
      {"notebook: x", "notebooks are not run"},
      {"parameters: [[a, b], [1]]", "does not fit"},
      {"data: {m: {regexp: '('}}", "data: m: '(' is not a regular expression"},
      {"data: {m: {regexp: x}}", "has 0 groups"},
      {"data: {m: {regexp: (x), skip: -1}}", "skip: -1"},
      {"data: {m: {regexp: (x), reduction_type: max}}", "'max' is not one of"},
      {"derived: {d: {expr: '{m} * 2'}}", "no metric 'm'"},
      {"derived: {d: {expr: '2 ** 3'}}", "arithmetic with"},
      {"output: [[a, m]]", "no metric 'm'"},
      {"min_ratio: 1", "needs a `baseline`"},
      {"baseline: {check: x}\n  check: y", "share the folder"},
      {"baseline: x\n  compare: m", "no metric 'm'"},
      {"check: x", "warmup: 1"},
      {"peak: x", "needs `turns`"},
      {"turns: {until: x}", "or give `items`"},
      {"turns: {until: (x)}\n  data: {throughput: {regexp: (x)}}", "while it is frozen"},
  };
  for (const auto& fault : faults) {
    EXPECT_TRUE(fails_with([&] { read("a:\n  <<: {cmd: x}\n  " + fault.first); }, fault.second)) << fault.first;
  }
}

}  // namespace
}  // namespace diptych::bench
