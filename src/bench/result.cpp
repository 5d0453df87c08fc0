#include "bench/result.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace diptych::bench {

Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {std::midpoint(values.at((values.size() - 1) / 2), values.at(values.size() / 2)), values.front(),
          values.back()};
}

RelativeSpeed relative_speed(const std::vector<Scores>& scores, const std::string& metric, bool lower_is_better) {
  const auto speeds_of = [&](const Scores& contender) {
    std::vector<double> speeds = contender.rounds.at(metric);
    for (double& value : speeds) {
      if (value <= 0) fail(contender.name, ": ", metric, " is ", value, ", and only values above 0 have a ratio");
      if (lower_is_better) value = 1 / value;
    }
    return speeds;
  };
  const auto median_speed = [&](const Scores& contender) { return spread_of(speeds_of(contender)).median; };
  const Scores& fastest = *std::ranges::max_element(scores.begin() + 1, scores.end(), {}, median_speed);
  std::vector<double> ratios = speeds_of(scores[0]);
  std::ranges::transform(ratios, speeds_of(fastest), ratios.begin(), std::divides());
  return {fastest.name, spread_of(ratios)};
}

}  // namespace diptych::bench
