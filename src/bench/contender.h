#pragma once

#include "bench/result.h"
#include "bench/run.h"

namespace diptych::bench {

// A command over the rounds of a benchmark. In each it runs once, or with `turns` it has one turn.
class Contender {
 public:
  Contender(const Benchmark& benchmark, const Command& command, const std::optional<Turns>& turns)
      : benchmark_(benchmark), command_(command), turns_(turns) {}

  void warm_up();
  void play_round();

  // The rates of its turns.
  const std::vector<double>& rates() const { return rates_; }
  Scores scores() const;

 private:
  using Values = std::map<std::string, double>;

  std::unique_ptr<Run> start();
  Values run_once();
  double take_turn(const Turns& turns);
  void count_step(const Turns& turns, std::string_view line);

  // Adds the metrics that were read and those that are derived.
  Values complete(Values measured) const;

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

}  // namespace diptych::bench
