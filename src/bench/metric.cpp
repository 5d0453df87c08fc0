#include "bench/metric.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace diptych::bench {
namespace {

// A pattern such as `loss: (\d*\.\d*)` passes over `loss: nan`, and a diverged run would end on its last finite loss.
// So each such word is swapped for a number, to see whether the pattern would have taken that. Returns the word.
std::string_view unmatched_non_finite(const Pattern& pattern, std::string_view line) {
  static const Pattern non_finite(R"((?i)[-+]?\b(?:nan|inf|infinity)\b)");
  static constexpr std::string_view kNumber = "0.0";
  for (const std::string_view word : non_finite.find_all(line)) {
    const size_t at = word.data() - line.data();
    const std::string swapped = std::string(line).replace(at, word.size(), kNumber);
    for (const std::string_view found : pattern.find_all(swapped)) {
      const size_t start = found.data() - swapped.data();
      if (start < at + kNumber.size() && at < start + found.size()) return word;
    }
  }
  return {};
}

}  // namespace

void Readings::read(Stream stream, std::string_view line) {
  if (!fault_.empty()) return;
  std::vector<std::string_view> found = metric_->pattern.find_all(line);
  if (const std::string_view word = unmatched_non_finite(metric_->pattern, line); !word.empty()) found = {word};
  for (const std::string_view text : found) {
    const std::string_view bare = trim(text);
    const double value = parse_double(bare.substr(bare.starts_with('+') ? 1 : 0)).value_or(NAN);
    if (!std::isfinite(value)) fault_ = concat(metric_->name, " was '", text.substr(0, 80), "', not a finite number");
    values_.at(static_cast<size_t>(stream)).push_back(value);
  }
}

// All of this is as in Graphcore's runner, so that figures can be compared: the order, and what `skip` drops.
double Readings::reduce() const {
  if (!fault_.empty()) fail(fault_);
  std::vector<double> values = values_[0];
  values.insert(values.end(), values_[1].begin(), values_[1].end());
  if (values.empty()) fail(metric_->name, " is missing: no line matches '", metric_->pattern.source(), "'");
  if (values.size() <= metric_->skip) {
    fail(metric_->name, " is missing: skip is ", metric_->skip, ", and it has only ", values.size(), " values");
  }
  if (metric_->reduction == Reduction::kFinal) return values.back();
  if (metric_->reduction == Reduction::kValue) return values.front();
  std::ranges::sort(values);
  if (metric_->reduction == Reduction::kMin) return values.front();
  if (metric_->name == "latency") std::ranges::reverse(values);
  values.erase(values.begin(), values.begin() + metric_->skip);
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace diptych::bench
