#pragma once

#include "base/json.h"
#include "cli/flags.h"
#include "data/tables/csv.h"

// Results that are printed one a line.
namespace diptych::cli {

// A name must not break its row, or steer a terminal.
std::string as_cell(std::string text);

void print_line(const std::string& line);

struct OutputOptions {
  enum class Form : uint8_t { kTable, kJson, kCsv };
  Form form = Form::kTable;
  std::string html;
};

// It fails at once if the page would replace some other file.
void add_html_flag(Flags& flags, std::string& path, std::string help);

// --json, --csv and --html.
void add_output_flags(Flags& flags, OutputOptions& output);

// For a command that has gone on past images that it could not read.
void fail_if_any(const Words& faults);

}  // namespace diptych::cli
