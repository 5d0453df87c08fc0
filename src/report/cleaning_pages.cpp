#include "report/cleaning_pages.h"

#include <algorithm>

#include "base/strings.h"
#include "report/exhibits.h"
#include "report/html.h"

namespace diptych::report {

std::string score_histogram(std::span<const float> scores) {
  constexpr int kBins = 50, kBarWidth = 14, kHeight = 160, kMargin = 20, kBinsPerTick = 5;
  const double low = scores.front(), step = std::max(scores.back() - low, 1e-3) / kBins;
  std::array<int64_t, kBins> counts{};
  for (const float score : scores) ++counts[std::min<size_t>(kBins - 1, static_cast<size_t>((score - low) / step))];
  std::string svg =
      concat("<svg class='histogram run0' role=img aria-label='The distribution of the scores' viewBox='0 0 ",
             kBins * kBarWidth + 2 * kMargin, " ", kHeight + kMargin, "'>\n");
  for (int64_t bin = 0, above = std::ssize(scores); bin < kBins; above -= counts[bin++]) {
    const int64_t height = (counts[bin] * kHeight + std::ranges::max(counts) - 1) / std::ranges::max(counts);
    svg += concat("<rect x=", kMargin + bin * kBarWidth, " y=", kHeight - height, " width=", kBarWidth - 1,
                  " height=", height, "><title>", counted(counts[bin], "sample"),
                  string_printf("; %.3f keeps ", low + static_cast<double>(bin) * step),
                  percent(static_cast<double>(above) / static_cast<double>(scores.size())), "</title></rect>\n");
  }
  for (int bin = 0; bin <= kBins; bin += kBinsPerTick)
    svg += string_printf("<text x=%d y=%d text-anchor=middle>%.3f</text>\n", kMargin + bin * kBarWidth, kHeight + 15,
                         low + bin * step);
  return svg + "</svg>\n";
}

void write_groups_page(const fs::path& path, std::string_view title, const std::string& introduction,
                       const std::vector<ShownGroup>& groups, PixelMode mode) {
  std::map<const Source*, std::set<int64_t>> rows;
  for (const ShownGroup& group : groups) {
    for (const Shown& shown : group.pictures) rows[shown.source].insert(shown.row);
  }
  std::map<const Source*, Exhibits> exhibits;
  for (const auto& [source, wanted] : rows) exhibits.try_emplace(source, *source, wanted, mode);
  std::string body = introduction;
  for (const ShownGroup& group : groups) {
    body += heading(group.title, group.remark) + "<div class=sheet>\n";
    for (const auto& [source, row, note] : group.pictures) body += exhibits.at(source).tile(row, note);
    body += "</div>\n";
  }
  write_page(path, title, body);
}

}  // namespace diptych::report
