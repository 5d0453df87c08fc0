#include "report/runs_page.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/strings.h"
#include "report/chart.h"
#include "report/html.h"

namespace diptych::report {
namespace {

constexpr const char* kSpeed = "Samples a second";

using Runs = std::vector<RunLog>;

// A title, and each run's curve.
using Measures = std::vector<std::pair<std::string, std::vector<Curve>>>;

Measures training_measures(const Runs& runs) {
  Measures measures;
  for (const auto& [title, member] : {std::pair{"Loss", &RunLog::loss},
                                      {"Learning rate", &RunLog::rate},
                                      {kSpeed, &RunLog::speed},
                                      {"Logit scale", &RunLog::logit_scale},
                                      {"Training accuracy", &RunLog::accuracy}}) {
    std::vector<Curve>& curves = measures.emplace_back(title, 0).second;
    for (const RunLog& run : runs) curves.push_back(run.*member);
  }
  return measures;
}

Measures evaluation_measures(const Runs& runs) {
  std::map<std::string, std::vector<Curve>> measures;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [key, curve] : runs[i].evaluations)
      measures.try_emplace(key, runs.size()).first->second[i] = curve;
  }
  return {measures.begin(), measures.end()};
}

double epochs_of(const RunLog& run) {
  double epochs = run.loss.empty() ? 0 : run.loss.rbegin()->first;
  for (const auto& [key, curve] : run.evaluations) epochs = std::max(epochs, curve.rbegin()->first);
  return epochs;
}

std::string legend(const Runs& runs, size_t i) {
  return concat("<span class=", run_class(i), ">&#9632;</span> ", escaped(runs[i].name));
}

std::string charts(const std::string& heading, const Measures& measures, const Runs& runs) {
  const double last_epoch = epochs_of(*std::ranges::max_element(runs, {}, epochs_of));
  std::string figures;
  for (const auto& [title, curves] : measures) figures += chart(title, curves, last_epoch);
  if (figures.empty()) return {};
  std::vector<std::string> names(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) names[i] = legend(runs, i);
  return concat("<h2>", heading, "</h2>\n<p>", join(names, " &emsp; "), "</p>\n<div class=charts>\n", figures,
                "</div>\n");
}

// Each row has a title, and a text for each run.
using Rows = std::vector<std::pair<std::string, std::vector<std::string>>>;

std::string table(const std::string& heading, const Rows& rows, const Runs& runs) {
  if (rows.empty()) return {};
  std::string html = concat("<h2>", heading, "</h2>\n<table><thead><tr><th>");
  for (size_t i = 0; i < runs.size(); ++i) html += "<th>" + legend(runs, i);
  html += "</thead>\n";
  for (const auto& [title, cells] : rows) {
    html += "<tr><th>" + escaped(title);
    for (const std::string& cell : cells) html += "<td>" + escaped(cell);
    html += "\n";
  }
  return html + "</table>\n";
}

double median(const Curve& curve) {
  std::vector<double> values;
  for (const auto& [epochs, value] : curve) values.push_back(std::isnan(value) ? 0 : value);
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void add_last_values(const Measures& measures, Rows& rows) {
  for (const auto& [title, curves] : measures) {
    if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.empty(); })) continue;
    std::vector<std::string>& cells = rows.emplace_back(title == kSpeed ? title + ", median" : title, 0).second;
    for (const Curve& curve : curves)
      cells.push_back(curve.empty() ? "" : brief(title == kSpeed ? median(curve) : curve.rbegin()->second));
  }
}

// The measures that were taken before the first step and again later. A probe's are those without and with its head.
Rows before_and_after(const Measures& evaluation, const Runs& runs) {
  Rows rows;
  const auto add = [&](const std::string& title, size_t run, double before, double after) {
    if (rows.empty() || rows.back().first != title) rows.emplace_back(title, runs.size());
    rows.back().second[run] = concat(brief(before), " \u2192 ", brief(after));
  };
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto& measures = runs[i].evaluations;
    if (measures.contains("zeroshot_top1") && measures.contains("estimated_top1"))
      add("zeroshot_top1, estimated_top1", i, measures.at("zeroshot_top1").begin()->second,
          measures.at("estimated_top1").begin()->second);
  }
  for (const auto& [title, curves] : evaluation) {
    for (size_t i = 0; i < runs.size(); ++i) {
      if (curves[i].size() > 1 && curves[i].contains(0)) add(title, i, curves[i].at(0), curves[i].rbegin()->second);
    }
  }
  return rows;
}

// The main ones, and those that differ.
Rows flag_rows(const Runs& runs) {
  const std::set<std::string> main{"model", "pretrained", "train_data", "batch_size", "lr", "epochs", "precision"};
  std::map<std::string, std::set<std::string>> values;
  for (const RunLog& run : runs) {
    for (const auto& [flag, value] : run.flags) values[flag].insert(value);
  }
  Rows rows;
  for (const auto& [flag, distinct] : values) {
    if (distinct.size() == 1 && !main.contains(flag)) continue;
    std::vector<std::string>& cells = rows.emplace_back(flag, 0).second;
    for (const RunLog& run : runs) cells.push_back(run.flags.contains(flag) ? run.flags.at(flag) : "");
  }
  return rows;
}

}  // namespace

void write_runs_page(const fs::path& output, const std::vector<std::string>& paths) {
  check_page_replaceable(output, "--output");
  Runs runs;
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const std::string& path : paths) names.push_back(runs.emplace_back(read_run_log(path)).name);
  Rows last{{"Epochs", {}}};
  for (size_t i = 0; i < runs.size(); ++i) {
    if (std::ranges::count(names, names[i]) > 1) runs[i].name = paths[i];
    last[0].second.push_back(brief(epochs_of(runs[i])));
  }
  const Measures training = training_measures(runs), evaluation = evaluation_measures(runs);
  add_last_values(training, last);
  add_last_values(evaluation, last);
  write_page(output, join_some(names, 4),
             table("Before and after", before_and_after(evaluation, runs), runs) + charts("Training", training, runs) +
                 charts("Evaluation", evaluation, runs) + table("Last values", last, runs) +
                 table("Flags", flag_rows(runs), runs));
}

}  // namespace diptych::report
