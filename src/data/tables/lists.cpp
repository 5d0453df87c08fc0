#include "data/tables/lists.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/resources.h"
#include "data/tables/csv.h"
#include "data/tables/records.h"
#include "io/text_file.h"

namespace diptych {
namespace {

constexpr std::string_view kSeparators = "\t,;|";
constexpr size_t kMostLinesAboveList = 5;

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t,;") == std::string_view::npos; }

std::string unquoted(std::string_view entry) {
  if (entry.size() < 2 || !entry.starts_with('"') || !entry.ends_with('"')) return std::string(entry);
  const std::string_view inside = entry.substr(1, entry.size() - 2);
  if (replace_all(inside, "\"\"", "").find('"') != std::string::npos) return std::string(entry);
  return replace_all(inside, "\"\"", "\"");
}

Strings entries_of(std::vector<std::string_view> lines) {
  std::erase_if(lines, is_blank);
  for (std::string_view& line : lines) line = trim(line);
  const auto all_end_with = [&](char end) {
    return lines.size() > 1 && std::ranges::all_of(lines, [end](auto line) { return line.ends_with(end); });
  };
  while (all_end_with(',') || all_end_with(';')) {
    for (std::string_view& line : lines) line.remove_suffix(1);
  }
  Strings entries;
  for (const std::string_view line : lines) entries.emplace_back(trim(unquoted(trim(line))));
  std::erase(entries, "");
  return entries;
}

// The first few may as well be classes.
constexpr std::array<std::string_view, 10> kHeadings{"label",   "class",     "category",   "name",  "labels",
                                                     "classes", "classname", "classnames", "names", "categories"};
constexpr size_t kDoubtfulHeadings = 4;

size_t heading_number(std::string_view cell) {
  return std::ranges::find(kHeadings, plain_title(unquoted(trim(cell)))) - kHeadings.begin();
}

bool is_heading(std::string_view cell) { return heading_number(cell) < kHeadings.size(); }

// The entries below `lines[0]`, if that is a heading or a header with one.
Strings below_heading(const std::vector<std::string_view>& lines) {
  if (const Strings entries = entries_of(lines); entries.size() > 1 && is_heading(entries[0]))
    return {entries.begin() + 1, entries.end()};
  for (const char separator : kSeparators) {
    const std::vector<std::string_view> cells = split(lines[0], {&separator, 1});
    const auto heading = std::ranges::find_if(cells, is_heading);
    if (heading == cells.end()) continue;
    Strings entries;
    read_records(join(lines, "\n"), {{{.name = unquoted(trim(*heading))}}, separator},
                 [&](Place /*place*/, const Strings& fields) { entries.emplace_back(trim(fields[0])); });
    std::erase(entries, "");
    return entries;
  }
  return {};
}

Strings checked(Strings entries, const std::string& path) {
  if (entries.empty()) fail(path, " is empty");
  return entries;
}

// By whichever separator gives the most.
Strings cells_of(std::string_view line) {
  Strings most;
  for (const char separator : kSeparators) {
    Strings cells = CsvReader(line, separator).next().value_or(Strings());
    for (std::string& cell : cells) cell = std::string(trim(cell));
    std::erase(cells, "");
    if (cells.size() > most.size()) most = cells;
  }
  return most;
}

// A title is known by the blank line below it. Without that, `label` may as well be the second class. `settles` is
// asked about a first line that may be either.
Strings without_heading(const std::string& path, const std::string& encoding,
                        const std::function<bool(const Strings& below)>& settles) {
  const std::string text = read_text_file(path, encoding);
  const std::vector<std::string_view> lines = split_lines(text);
  Strings all = checked(entries_of(lines), path);
  for (size_t i = 0; i < std::min(lines.size(), kMostLinesAboveList); ++i) {
    if (is_blank(lines[i])) continue;
    Strings below = in_context(path, [&] { return below_heading({lines.begin() + std::ptrdiff_t(i), lines.end()}); });
    if (below.empty()) continue;
    const bool is_at_top = i == 0 || is_blank(lines[i - 1]) || lines[i - 1].starts_with("sep=");
    const bool is_doubtful = heading_number(lines[i].substr(0, lines[i].find(','))) < kDoubtfulHeadings;
    if (is_at_top && (!is_doubtful || settles(below))) {
      if (is_doubtful)
        log::warning(path, ": line ", i + 1, " is taken for a heading. If it is a class, put `labels` above it.");
      return below;
    }
    log::warning(path, ": line ", i + 1, " is taken for a class. If it is a heading, delete it and what is above it.");
    break;
  }
  return all;
}

}  // namespace

Strings read_list(const std::string& path, const std::string& encoding) {
  return checked(entries_of(split_lines(read_text_file(path, encoding))), path);
}

Strings read_templates(const std::string& path, const std::string& encoding) {
  if (path.empty()) {
    const std::vector<std::string_view> lines = split_lines(resource("imagenet_templates.txt"));
    return {lines.begin(), lines.end()};
  }
  Strings templates = read_list(path, encoding);
  for (std::string& text : templates) {
    text = replace_all(text, "{c}", "{}");  // CLIP_benchmark's spelling.
    if (text.find("{}") == std::string::npos) fail(path, ": the template '", text, "' has no {} for the class name");
  }
  return templates;
}

Strings read_class_names(const std::string& path, std::optional<size_t> count, const std::string& encoding) {
  return without_heading(path, encoding, [count](const Strings& below) { return below.size() == count; });
}

Strings read_labels(const std::string& list_or_path, const std::string& encoding) {
  std::error_code ignored;
  if (!fs::exists(list_or_path, ignored) || fs::is_directory(list_or_path, ignored)) return cells_of(list_or_path);
  Strings names = without_heading(list_or_path, encoding, [](const Strings& /*below*/) { return true; });
  if (names.size() == 1) return cells_of(names[0]);
  const size_t width = cells_of(names[0]).size();
  if (width > 1 && std::ranges::all_of(names, [&](const std::string& name) { return cells_of(name).size() == width; }))
    log::warning(list_or_path, " has no column `label` (found: ", join(cells_of(names[0])),
                 "), so each whole line is one");
  return names;
}

Strings class_names_beside(std::span<const std::string> shards) {
  std::error_code ignored;
  const fs::path folder = fs::path(shards.front()).parent_path();
  if (fs::path(shards.back()).parent_path() != folder) return {};
  const fs::path file = folder / ".." / kClassNamesFile;
  if (!fs::exists(folder / "00000.tar", ignored) || !fs::exists(folder / "sizes.json", ignored) || !is_file(file))
    return {};
  return checked(read_lines(file), file);
}

}  // namespace diptych
