#include "report/chart.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "report/html.h"

namespace diptych::report {
namespace {

// In the units of the view box.
constexpr double kLeft = 52, kRight = 388, kTop = 8, kBottom = 200, kWidth = 400, kHeight = 236;
constexpr double kFinestColumn = 0.5;
constexpr size_t kMostDots = 60;
constexpr size_t kColours = 8;
constexpr double kLargestDrawn = 1e30;

bool can_be_drawn(double value) { return std::abs(value) < kLargestDrawn; }

// A range that ends on round numbers, 1, 2 or 5 times a power of ten apart.
class Axis {
 public:
  Axis(double low, double high, double from, double to) : from_(from), to_(to) {
    constexpr double kTicks = 5;
    const double spread = high - low > 1e-9 * std::abs(high) + 1e-30 ? high - low : std::max(std::abs(high), 1e-6) / 2;
    const double power = std::pow(10, std::floor(std::log10(spread / kTicks)));
    const double wanted = spread / kTicks / power;
    step_ = power * (wanted <= 1 ? 1 : wanted <= 2 ? 2 : wanted <= 5 ? 5 : 10);
    first_ = std::floor(low / step_ + 1e-6);
    steps_ = std::max(1.0, std::ceil(high / step_ - 1e-6) - first_);
  }

  double place(double value) const { return from_ + (to_ - from_) * (value / step_ - first_) / steps_; }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= static_cast<int>(steps_); ++i) values.push_back((first_ + i) * step_);
    return values;
  }

 private:
  double from_, to_, step_, first_, steps_;
};

std::string grid(const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += string_printf("<line x1='%g' x2='%g' y1='%.1f' y2='%.1f'/><text x='%g' y='%.1f' text-anchor='end'>%g</text>",
                         kLeft, kRight, y.place(tick), y.place(tick), kLeft - 5, y.place(tick) + 4, tick);
  }
  for (const double tick : x.ticks())
    svg += string_printf("<text x='%.1f' y='%g' text-anchor='middle'>%g</text>", x.place(tick), kBottom + 16, tick);
  return svg +
         string_printf("<text x='%g' y='%g' text-anchor='middle'>epochs</text>", (kLeft + kRight) / 2, kHeight - 4);
}

// Of the points in one column, the lowest and the highest are drawn, so a long run stays small and keeps its spikes.
std::string line(const Curve& curve, const Axis& x, const Axis& y) {
  std::string points, dots;
  for (auto first = curve.begin(); first != curve.end();) {
    const auto last = std::find_if(std::next(first), curve.end(), [&](const auto& point) {
      return x.place(point.first) >= x.place(first->first) + kFinestColumn;
    });
    const auto [low, high] = std::ranges::minmax_element(first, last, {}, &Curve::value_type::second);
    for (const auto& [epochs, value] : Curve{*low, *high}) {
      points += string_printf("%.1f,%.1f ", x.place(epochs), y.place(value));
      if (curve.size() > kMostDots) continue;
      dots += string_printf("<circle cx='%.1f' cy='%.1f' r='2.5'><title>%s after %s epochs</title></circle>",
                            x.place(epochs), y.place(value), brief(value).c_str(), brief(epochs).c_str());
    }
    first = last;
  }
  return concat("<polyline points='", points, "'/>", dots);
}

}  // namespace

std::string run_class(size_t number) { return concat("run", number % kColours); }

std::string brief(double value) { return string_printf(std::abs(value) >= 1e4 ? "%.0f" : "%.4g", value); }

std::string chart(const std::string& title, const std::vector<Curve>& curves, double last_epoch) {
  std::vector<Curve> drawn = curves;
  double low = kLargestDrawn, high = -kLargestDrawn;
  size_t lost = 0;
  for (Curve& curve : drawn) {
    lost += std::erase_if(curve, [](const auto& point) { return !can_be_drawn(point.second); });
    for (const auto& [epochs, value] : curve)
      std::tie(low, high) = std::pair(std::min(low, value), std::max(high, value));
  }
  if (low > high && lost == 0) return {};
  const Axis x(0, std::min(last_epoch, kLargestDrawn), kLeft, kRight);
  const Axis y = low > high ? Axis(0, 1, kBottom, kTop) : Axis(low, high, kBottom, kTop);
  std::string svg = grid(x, y);
  for (size_t i = 0; i < drawn.size(); ++i) {
    if (!drawn[i].empty()) svg += concat("\n<g class='", run_class(i), "'>", line(drawn[i], x, y), "</g>");
  }
  return concat("<figure><figcaption>", escaped(title), lost > 0 ? concat(" <small>", lost, " not finite</small>") : "",
                "</figcaption><svg role='img' aria-label='", escaped(title), "' viewBox='0 0 ", kWidth, " ", kHeight,
                "'>", svg, "</svg></figure>\n");
}

}  // namespace diptych::report
