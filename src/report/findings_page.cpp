#include "report/findings_page.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/strings.h"
#include "report/chart.h"
#include "report/exhibits.h"
#include "report/html.h"

namespace diptych::report {
namespace {

constexpr size_t kMostClassesInMatrix = 30, kMostMistakes = 60;

std::string metrics_table(const Json& metrics) {
  std::string html = "<table>\n";
  for (const auto& metric : metrics.items()) {
    const Json& value = metric.value();
    if (!value.is_number() || metric.key() == "epoch") continue;
    html += concat("<tr><th>", escaped(metric.key()), "<td>",
                   value.is_number_integer() ? value.dump() : brief(value.get<double>()), "\n");
  }
  return html + "</table>\n";
}

std::string class_table(const Predictions& set) {
  std::string html = heading("Accuracy by class", "the lowest first") +
                     "<table class=long><thead><tr><th>Class<th>Accuracy<th>Right<th>Pictures</thead>\n";
  for (const ClassScore& score : set.by_class()) {
    html += concat("<tr><th>", escaped(set.classes.title(score.label)), "<td>", percent(score.accuracy()), "<td>",
                   score.right, "<td>", score.samples, "\n");
  }
  return html + "</table>\n";
}

// Those that occur, or of too many those that have a part in the most mistakes. In the order of their numbers.
Labels classes_in_matrix(const Predictions& set, size_t& occurring) {
  std::map<int64_t, int64_t> mistakes;
  for (const auto& [label, guess, confidence] : set.rows) {
    for (const int64_t side : {label, guess}) mistakes[side] += label != guess ? 1 : 0;
  }
  Labels shown;
  for (const auto& [label, count] : mistakes) shown.push_back(label);
  occurring = shown.size();
  std::ranges::stable_sort(shown, std::greater(), [&](int64_t label) { return mistakes[label]; });
  shown.resize(std::min(shown.size(), kMostClassesInMatrix));
  std::ranges::sort(shown);
  return shown;
}

// Tinted by the cell's share of its row: blue where it is right, and orange where it is not.
std::string matrix_cell(int64_t count, int64_t in_row, bool is_right) {
  if (count == 0) return "<td>";
  const double strength = 0.12 + 0.6 * static_cast<double>(count) / static_cast<double>(in_row);
  return string_printf("<td style='background:rgba(%s,%.2f)'>%ld", is_right ? "0,114,178" : "213,94,0", strength,
                       count);
}

std::string confusion_matrix(const Predictions& set) {
  size_t occurring = 0;
  const Labels shown = classes_in_matrix(set, occurring);
  const bool has_others = occurring > shown.size();
  std::map<int64_t, std::map<int64_t, int64_t>> counts;
  std::map<int64_t, int64_t> totals;
  for (const auto& [label, guess, confidence] : set.rows) {
    ++counts[label][std::ranges::binary_search(shown, guess) ? guess : -1];
    ++totals[label];
  }
  std::string html = heading("Confusion matrix", concat("a row for each true class, and a column for each guess",
                                                        has_others ? "; only the classes that are most confused" : ""));
  html += "<table class=matrix><thead><tr><td>";
  for (const int64_t guess : shown) html += concat("<th><span>", escaped(set.classes.title(guess)), "</span>");
  html += has_others ? "<th><span><i>others</i></span></thead>\n" : "</thead>\n";
  for (const int64_t label : shown) {
    if (!totals.contains(label)) continue;
    html += "<tr><th>" + escaped(set.classes.title(label));
    for (const int64_t guess : shown) html += matrix_cell(counts[label][guess], totals[label], guess == label);
    if (has_others) html += matrix_cell(counts[label][-1], totals[label], /*is_right=*/false);
    html += "\n";
  }
  return html + "</table>\n";
}

std::string confident_mistakes(const Predictions& set, PixelMode mode) {
  std::vector<int64_t> wrong;
  for (int64_t row = 0; row < std::ssize(set.rows); ++row) {
    if (set.rows[row].guess != set.rows[row].label) wrong.push_back(row);
  }
  std::ranges::stable_sort(wrong, std::greater(), [&](int64_t row) { return set.rows[row].confidence; });
  const size_t all = wrong.size();
  wrong.resize(std::min(all, kMostMistakes));
  const Exhibits exhibits(*set.pictures, {wrong.begin(), wrong.end()}, mode);
  std::string html = heading("The most confident mistakes", concat(wrong.size(), " of ", all)) + "<div class=sheet>\n";
  for (const int64_t row : wrong) {
    const auto& [label, guess, confidence] = set.rows[row];
    html += exhibits.tile(row, concat(set.classes.title(label), ", taken for ", set.classes.title(guess), " (",
                                      percent(confidence), ")"));
  }
  return html + "</div>\n";
}

std::string worst_queries(const Findings& findings, PixelMode mode) {
  std::set<int64_t> rows;
  for (const Misses* misses : {&findings.of_captions, &findings.of_pictures}) {
    for (const Miss& miss : misses->worst) {
      rows.insert(miss.row);
      rows.insert(miss.found.begin(), miss.found.end());
    }
  }
  const Exhibits exhibits(*findings.pairs, rows, mode);
  const auto title = [](const char* text, const Misses& misses) {
    return heading(text, concat(misses.count, " of ", misses.queries, "; the worst ", misses.worst.size()));
  };
  std::string html = title("Captions that find another picture first", findings.of_captions);
  for (const Miss& miss : findings.of_captions.worst) {
    html += concat("<h3>", escaped(exhibits.caption(miss.row)), "</h3>\n<div class=sheet>\n",
                   exhibits.tile(miss.row, concat("Its own, in place ", miss.rank + 1)));
    for (int place = 0; const int64_t row : miss.found) html += exhibits.tile(row, concat("Place ", ++place));
    html += "</div>\n";
  }
  html += title("Pictures that find another caption first", findings.of_pictures);
  for (const Miss& miss : findings.of_pictures.worst) {
    html += concat("<div class=query><div class=sheet>", exhibits.tile(miss.row, ""), "</div><ol>");
    for (const int64_t row : miss.found) html += "<li>" + escaped(exhibits.caption(row));
    html += concat("<li class=own value=", miss.rank + 1, ">", escaped(exhibits.caption(miss.row)), "</ol></div>\n");
  }
  return html;
}

}  // namespace

void write_findings_page(const fs::path& path, std::string_view title, const Json& metrics, const Findings& findings,
                         PixelMode mode) {
  std::string body = metrics_table(metrics);
  for (const Predictions& set : findings.sets) {
    if (findings.sets.size() > 1) body += concat("<h1>", escaped(set.key), "top1</h1>\n");
    body += class_table(set) + confusion_matrix(set) + confident_mistakes(set, mode);
  }
  if (findings.pairs != nullptr) body += worst_queries(findings, mode);
  write_page(path, title, body);
}

}  // namespace diptych::report
