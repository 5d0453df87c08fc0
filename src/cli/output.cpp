#include "cli/output.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "report/html.h"

namespace diptych::cli {

std::string as_cell(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

void print_line(const std::string& line) {
  if (!(std::cout << line << '\n')) fail("cannot write to standard output");
}

void add_html_flag(Flags& flags, std::string& path, std::string help) {
  const auto set = [&path](const Words& words) {
    path = words[0];
    report::check_page_replaceable(path, "--html");
  };
  flags.add_custom("--html", Flags::Arity::kOne, set, "None", std::move(help));
}

void add_output_flags(Flags& flags, OutputOptions& output) {
  const auto add_form = [&](const char* name, OutputOptions::Form form, const char* help) {
    flags.add_custom(
        name, Flags::Arity::kNone, [&output, form](const Words& /*none*/) { output.form = form; }, "False", help);
  };
  flags.section("Output");
  add_form("--json", OutputOptions::Form::kJson, "Print one JSON object a line");
  add_form("--csv", OutputOptions::Form::kCsv, "Print CSV, with a header");
  flags.make_rivals("--json", "--csv");
  add_html_flag(flags, output.html, "Also write a page that shows the images to this file");
}

void fail_if_any(const Words& faults) {
  if (faults.size() == 1) fail(faults[0]);
  if (!faults.empty()) fail(faults.size(), " images cannot be read. The first is ", faults[0]);
}

}  // namespace diptych::cli
