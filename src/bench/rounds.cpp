#include <algorithm>
#include <deque>

#include "base/signals.h"
#include "bench/fields.h"
#include "bench/result.h"
#include "bench/run.h"

namespace diptych::bench {
namespace {

constexpr size_t kMostNotes = 20;

// `peak` prints such a line for each step, and `setup` or `check` one for each item of `cmd`.
constexpr const char* kWorkLine = R"(^work: (\S+) \S+$)";

// Runs `work`, and names `command` in any Error. Unlike `in_context`, it lets an Exit pass.
void naming(const Command& command, const std::function<void()>& work) try { work(); } catch (const Error& error) {
  fail(command.name, ": ", error.what());
}

// A command over the rounds of a benchmark. In each it runs once, or with `turns` it has one turn.
class Contender {
 public:
  Contender(const Benchmark& benchmark, const Command& command, const std::optional<Turns>& turns)
      : benchmark_(benchmark), command_(command), turns_(turns) {}

  void warm_up() {
    naming(command_, [&] {
      for (int64_t i = 0; i < benchmark_.warmup; ++i) turns_ ? void(take_turn(*turns_)) : void(run_once());
    });
  }

  void play_round() {
    naming(command_, [&] { turns_ ? rates_.push_back(take_turn(*turns_)) : runs_.push_back(run_once()); });
  }

  // The rates of its turns.
  const std::vector<double>& rates() const { return rates_; }

  Scores scores() const {
    std::vector<Values> rounds = runs_;
    naming(command_, [&] {
      for (const double rate : rates_) {
        rounds.push_back(complete({{kThroughput, rate}, {kPeakMemory, run_->peak_memory() / 1e9}}));
      }
    });
    Scores scores{command_.name};
    for (const Values& round : rounds) {
      for (const auto& [name, value] : round) scores.rounds[name].push_back(value);
    }
    return scores;
  }

 private:
  using Values = std::map<std::string, double>;

  std::unique_ptr<Run> start() {
    readings_ = std::vector<Readings>(benchmark_.data.begin(), benchmark_.data.end());
    return std::make_unique<Run>(benchmark_, command_, [this](Stream stream, std::string_view line) {
      for (Readings& readings : readings_) readings.read(stream, line);
      if (turns_) count_step(*turns_, line);
    });
  }

  void count_step(const Turns& turns, std::string_view line) {
    const std::vector<std::string_view> found = turns.until.find_all(line);
    if (found.empty()) return;
    const double items = turns.items.value_or(parse_double(found[0]).value_or(NAN));
    if (!std::isfinite(items) || items <= 0) fail("a step had '", found[0], "' items, which is not a number above 0");
    items_ += items;
    ++steps_;
  }

  double take_turn(const Turns& turns) {
    if (!run_) run_ = start();
    steps_ = 0;
    items_ = 0;
    const double seconds = run_->take_turn([&] { return steps_ >= turns.steps; });
    return items_ / seconds;
  }

  Values run_once() { return complete({{kSeconds, start()->finish()}}); }

  // Adds the metrics that were read and those that are derived.
  Values complete(Values measured) const {
    for (size_t i = 0; i < readings_.size(); ++i) {
      const std::string& name = benchmark_.data[i].name;
      measured[name] = readings_[i].reduce() * static_cast<double>(name == kThroughput ? command_.throughput_times : 1);
    }
    for (const auto& [name, arithmetic] : benchmark_.derived) {
      measured[name] = calculate(arithmetic, [&](const std::string& slot) { return measured.at(slot); });
    }
    for (const auto& [name, value] : measured) {
      if (!std::isfinite(value)) fail(name, " is ", value, ", not a finite number");
    }
    return measured;
  }

  const Benchmark& benchmark_;
  const Command& command_;
  const std::optional<Turns>& turns_;
  std::vector<Readings> readings_;
  std::vector<Values> runs_;
  std::vector<double> rates_;
  int64_t steps_ = 0;  // These two are of the present turn.
  double items_ = 0;
  std::unique_ptr<Run> run_;
};

class Match {
 public:
  Match(const Benchmark& benchmark, Result& result) : benchmark_(benchmark), result_(result) {}

  void play() {
    clear_logs();
    run_helper(benchmark_.setup);
    for (const Command& command : benchmark_.contenders) players_.emplace_back(benchmark_, command, benchmark_.turns);
    if (benchmark_.peak) players_.emplace_back(benchmark_, *benchmark_.peak, peak_turns_);
    for (Contender& player : players_) player.warm_up();
    run_helper(benchmark_.check);
    if (benchmark_.peak && work_ <= 0) fail("`peak` needs a line such as 'work: 2.5 GFLOP' from `setup` or `check`");
    for (int64_t round = 0; round < benchmark_.repeats; ++round) {
      // Back and forth, so that a machine that drifts favours none.
      for (size_t i = 0; i < players_.size(); ++i) players_[round % 2 == 0 ? i : players_.size() - 1 - i].play_round();
    }
    score();
  }

 private:
  void clear_logs() const {
    std::vector<Command> commands = benchmark_.contenders;
    for (const std::optional<Command>& helper : {benchmark_.setup, benchmark_.check, benchmark_.peak}) {
      if (helper) commands.push_back(*helper);
    }
    for (const Command& command : commands) {
      make_directories(command.logs);
      for (const char* name : {"stdout", "stderr"}) fs::remove(command.logs / name);
    }
  }

  void run_helper(const std::optional<Command>& command) {
    if (!command) return;
    const Pattern work_line(kWorkLine);
    const auto read = [&](Stream stream, std::string_view line) {
      if (stream != Stream::kOutput) return;
      if (const auto work = work_line.find_all(line); !work.empty()) {
        work_ = parse_double(work[0]).value_or(0);
        unit_ = line.substr(line.rfind(' ') + 1);
      } else if (result_.notes.size() < kMostNotes) {
        result_.notes.emplace_back(line);
      }
    };
    naming(*command, [&] { Run(benchmark_, *command, read).finish(); });
  }

  void score() {
    std::vector<Scores> scores;
    for (const Command& command : benchmark_.contenders) {
      scores.push_back(players_[scores.size()].scores());
      const bool reads_throughput = std::ranges::count(benchmark_.data, kThroughput, &Metric::name) > 0;
      if (command.throughput_times == 1 || !reads_throughput) continue;
      result_.notes.push_back(
          concat(command.name, ": throughput is multiplied by mpirun's --np ", command.throughput_times));
    }
    result_.scores = scores;
    if (benchmark_.peak) {
      const double used = work_ * spread_of(players_.front().rates()).median;
      result_.share = {used, spread_of(players_.back().rates()).median, unit_};
    }
    if (scores.size() == 1) return;
    const RelativeSpeed speed = relative_speed(scores, benchmark_.compared, benchmark_.lower_is_better);
    result_.speed = speed;
    if (const double least = benchmark_.min_ratio.value_or(0); speed.ratio.median < least) {
      fail("its speed is ", speed.ratio.median, " times that of ", speed.baseline, ", and min_ratio is ", least);
    }
  }

  const Benchmark& benchmark_;
  Result& result_;
  const std::optional<Turns> peak_turns_ = Turns{Pattern(kWorkLine)};
  std::deque<Contender> players_;  // The contenders, then the peak.
  double work_ = 0;
  std::string unit_;
};

}  // namespace

Result run_benchmark(const Benchmark& benchmark) {
  Result result{&benchmark};
  const Stopwatch watch;
  try {
    if (!benchmark.unset.empty()) fail("it needs variables that are not set: ", join(benchmark.unset));
    Match(benchmark, result).play();
  } catch (const Exit&) {
    result.failure = concat("stopped by signal ", stop_signal());
  } catch (const std::exception& error) {
    result.failure = describe(error);
  }
  result.seconds = watch.seconds();
  return result;
}

}  // namespace diptych::bench
