#include <algorithm>

#include "base/unicode.h"
#include "bench/reports.h"

namespace diptych::bench {
namespace {

using Rows = std::vector<Words>;

// With four digits, or as many as it has before the point.
std::string figure(double value) {
  return string_printf(std::abs(value) >= 1000 && std::abs(value) < 1e12 ? "%.0f" : "%.4g", value);
}

std::string ratio_figure(double value) { return string_printf(value >= 0.1 ? "%.2f" : "%.2g", value); }

std::string with_range(const Spread& spread, std::string (*show)(double) = figure) {
  if (spread.least == spread.most) return show(spread.median);
  return concat(show(spread.median), " (", show(spread.least), " to ", show(spread.most), ")");
}

std::string show_share(const ShareOfPeak& share) {
  return concat(std::lround(100 * share.used / share.peak), "%: ", figure(share.used), " of ", figure(share.peak), " ",
                share.unit, "/s");
}

Rows rows_of(const Result& result) {
  Rows rows{{""}};
  for (const Column& column : result.benchmark->columns) rows[0].push_back(column.heading);
  for (const Scores& scores : result.scores) {
    Words& row = rows.emplace_back(Words{scores.name});
    for (const Column& column : result.benchmark->columns) {
      row.push_back(with_range(spread_of(scores.rounds.at(column.metric))));
    }
  }
  return rows;
}

std::string aligned(const Rows& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Words& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text +=
          concat("  ", printable(row[i]), i + 1 < row.size() ? std::string(widths[i] - row[i].size() + 1, ' ') : "\n");
    }
  }
  return text;
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    if (std::string_view("\\`*_[]<>|&~$").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// The figure that is compared, or with no baseline all of them.
std::string markdown_figures(const Benchmark& benchmark, const Scores& scores) {
  std::vector<Column> columns = benchmark.columns;
  if (benchmark.contenders.size() > 1) {
    const auto shown = std::ranges::find(columns, benchmark.compared, &Column::metric);
    columns = {shown == columns.end() ? Column{benchmark.compared, benchmark.compared} : *shown};
  }
  Words figures;
  for (const auto& [heading, metric] : columns) {
    figures.push_back(concat(figure(spread_of(scores.rounds.at(metric)).median), " ", heading));
  }
  return markdown_text(join(figures));
}

std::string markdown_row(const Result& result) {
  const Benchmark& benchmark = *result.benchmark;
  const std::string own = result.scores.empty() ? "" : markdown_figures(benchmark, result.scores[0]);
  std::string baseline;
  std::string ratio;
  if (result.speed) {
    const Scores& fastest = *std::ranges::find(result.scores, result.speed->baseline, &Scores::name);
    baseline = concat(markdown_figures(benchmark, fastest), ", ", markdown_text(fastest.name));
    ratio = with_range(result.speed->ratio, ratio_figure);
  }
  const Words cells{markdown_text(benchmark.name),
                    own,
                    baseline,
                    ratio,
                    benchmark.min_ratio ? figure(*benchmark.min_ratio) : "",
                    result.failure.empty() ? "passed" : "**failed**"};
  return concat("| ", join(cells, " | "), " |\n");
}

}  // namespace

std::string printable(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const char32_t code = take_character(text).value_or(kReplacementCharacter);
    const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0xFFFE || code == 0xFFFF;
    append_utf8(line, is_control ? U' ' : code);
  }
  return line;
}

std::string as_table(const Result& result) {
  const Benchmark& benchmark = *result.benchmark;
  std::string title = benchmark.name;
  if (!benchmark.description.empty()) title += ": " + benchmark.description;
  if (benchmark.repeats > 1) title += concat(" (", benchmark.repeats, " rounds)");
  Words lines;
  if (result.speed) {
    lines.push_back(concat("relative speed: ", with_range(result.speed->ratio, ratio_figure), " to ",
                           result.speed->baseline, ", by ", benchmark.compared));
  }
  if (result.share) lines.push_back("share of the peak: " + show_share(*result.share));
  lines.insert(lines.end(), result.notes.begin(), result.notes.end());
  if (!result.failure.empty()) lines.push_back("FAILED: " + result.failure);

  std::string text = concat(printable(title), '\n', result.scores.empty() ? "" : aligned(rows_of(result)));
  for (const std::string& line : lines) text += concat("  ", printable(line), '\n');
  return text;
}

std::string as_markdown(std::span<const Result> results) {
  std::string text =
      "## Speed report\n\n| Benchmark | Result | Fastest baseline | Relative speed | Minimum | Outcome |\n"
      "|---|---|---|---|---|---|\n";
  for (const Result& result : results) text += markdown_row(result);
  text += "\nFigures are medians. Relative speed is the median of the rounds' own ratios, with their range.\n";
  for (const Result& result : results) {
    if (result.failure.empty()) continue;
    text += concat("\n**", markdown_text(result.benchmark->name), "** failed: ", markdown_text(result.failure), '\n');
  }
  return text;
}

}  // namespace diptych::bench
