#pragma once

#include <array>

#include "base/names.h"
#include "bench/pattern.h"

namespace diptych::bench {

enum class Stream : uint8_t { kOutput, kErrors };

enum class Reduction : uint8_t { kMean, kFinal, kValue, kMin };
constexpr Names<Reduction, 4> kReductionNames{
    {{"mean", Reduction::kMean}, {"final", Reduction::kFinal}, {"value", Reduction::kValue}, {"min", Reduction::kMin}}};

// A number that is read from a command's lines.
struct Metric {
  std::string name;
  Pattern pattern;
  size_t skip = 0;
  Reduction reduction = Reduction::kMean;
};

// What one run has printed for a metric.
class Readings {
 public:
  explicit Readings(const Metric& metric) : metric_(&metric) {}

  void read(Stream stream, std::string_view line);

  // Fails if there were too few, or if any was not a finite number.
  double reduce() const;

 private:
  const Metric* metric_;
  std::array<std::vector<double>, 2> values_;  // By stream.
  std::string fault_;
};

}  // namespace diptych::bench
