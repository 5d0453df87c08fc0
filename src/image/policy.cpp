#include "image/policy.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "image/draws.h"

namespace diptych {
namespace {

constexpr double kLargestSetting = 1000;

// The parts after the policy's name, such as "m9". Each is a key and a number.
class Sections {
 public:
  Sections(std::span<const std::string_view> parts, const std::vector<std::string_view>& keys) {
    for (const std::string_view part : parts) {
      const std::string_view key = part.substr(0, part.find_first_of("0123456789"));
      const std::optional<double> value = parse_double(part.substr(key.size()));
      if (!value || std::ranges::count(keys, key) == 0) {
        fail("'", part, "' is not supported. The parts of this policy are ", join(keys), ", each with a number.");
      }
      if (!values_.emplace(key, *value).second) fail("'", key, "' is given twice");
    }
  }

  double number(std::string_view key, double unset) const { return values_.contains(key) ? values_.at(key) : unset; }

  int whole(std::string_view key, double unset, double least = 0) const {
    const double value = number(key, unset);
    if (value != std::floor(value) || value < least || value > kLargestSetting) {
      fail("'", key, "' must be a whole number from ", least, " to ", kLargestSetting);
    }
    return static_cast<int>(value);
  }

 private:
  std::map<std::string_view, double> values_;
};

std::vector<std::vector<PolicyStep>> rand_augment_sequences(const Sections& sections) {
  if (sections.number("inc", 1) == 0) fail("timm takes 'inc0' for 'inc1'. Write that, or leave it out.");
  const double probability = sections.number("p", 0.5);
  if (probability > 1) fail("'p' must be from 0 to 1");
  const double magnitude = sections.whole("m", kFullMagnitude);
  std::vector<std::vector<PolicyStep>> sequences;
  for (const std::string_view operation : rand_augment_operations(sections.whole("inc", 0) != 0)) {
    sequences.push_back({{operation, probability, magnitude}});
  }
  return sequences;
}

std::array<uint8_t, 3> mean_color(const PreprocessConfig& model) {
  std::array<uint8_t, 3> color{};
  for (size_t c = 0; c < 3; ++c) {
    color[c] = static_cast<uint8_t>(std::clamp(std::nearbyint(255 * model.mean[c]), 0.0, 255.0));
  }
  return color;
}

}  // namespace

Policy::Policy(std::string_view description) {
  const std::vector<std::string_view> parts = split(description, "-");
  const std::span<const std::string_view> rest = std::span(parts).subspan(1);
  if (parts[0] != "rand") {
    sequences_ = auto_augment_sequences(parts[0]);
    if (sequences_.empty()) fail("'", parts[0], "' is not one of rand, original, originalr, v0, v0r");
    deviation_ = Sections(rest, {"mstd"}).number("mstd", 0);
    return;
  }
  const Sections sections(rest, {"m", "n", "p", "mstd", "mmax", "inc"});
  sequences_ = rand_augment_sequences(sections);
  rounds_ = sections.whole("n", 2);
  deviation_ = sections.number("mstd", 0);
  is_uniform_ = deviation_ > 100;
  max_magnitude_ = sections.whole("mmax", kFullMagnitude, 1);
}

std::vector<Edit> Policy::draw(const PreprocessConfig& model, Random& random) const {
  std::vector<Edit> edits;
  for (int round = 0; round < rounds_; ++round) {
    for (const PolicyStep& step : sequences_[random.below(sequences_.size())]) {
      if (random.uniform() >= step.probability) continue;
      edits.push_back({.operation = step.operation,
                       .magnitude = draw_magnitude(step.magnitude, random),
                       .negated = random.below(2) == 0,
                       .filter = choose_filter(model.interpolation, random),
                       .fill = mean_color(model)});
    }
  }
  return edits;
}

double Policy::draw_magnitude(double usual, Random& random) const {
  const double magnitude = is_uniform_ ? random.uniform(0, usual) : usual + deviation_ * normal_pair(random)[0];
  return std::clamp(magnitude, 0.0, max_magnitude_);
}

}  // namespace diptych
