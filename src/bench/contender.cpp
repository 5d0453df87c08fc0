#include "bench/contender.h"

#include "bench/arithmetic.h"

namespace diptych::bench {

std::unique_ptr<Run> Contender::start() {
  readings_ = std::vector<Readings>(benchmark_.data.begin(), benchmark_.data.end());
  return std::make_unique<Run>(benchmark_, command_, [this](Stream stream, std::string_view line) {
    for (Readings& readings : readings_) readings.read(stream, line);
    if (turns_) count_step(*turns_, line);
  });
}

void Contender::count_step(const Turns& turns, std::string_view line) {
  const std::vector<std::string_view> found = turns.until.find_all(line);
  if (found.empty()) return;
  const double items = turns.items.value_or(parse_double(found[0]).value_or(NAN));
  if (!std::isfinite(items) || items <= 0) fail("a step had '", found[0], "' items, which is not a number above 0");
  items_ += items;
  ++steps_;
}

double Contender::take_turn(const Turns& turns) {
  if (!run_) run_ = start();
  steps_ = 0;
  items_ = 0;
  const double seconds = run_->take_turn([&] { return steps_ >= turns.steps; });
  return items_ / seconds;
}

Contender::Values Contender::run_once() { return complete({{kSeconds, start()->finish()}}); }

Contender::Values Contender::complete(Values measured) const {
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

void Contender::warm_up() {
  naming(command_, [&] {
    for (int64_t i = 0; i < benchmark_.warmup; ++i) turns_ ? void(take_turn(*turns_)) : void(run_once());
  });
}

void Contender::play_round() {
  naming(command_, [&] { turns_ ? rates_.push_back(take_turn(*turns_)) : runs_.push_back(run_once()); });
}

Scores Contender::scores() const {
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

}  // namespace diptych::bench
