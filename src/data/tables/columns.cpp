#include "data/tables/columns.h"

#include <algorithm>

#include "base/log.h"
#include "base/unicode.h"
#include "data/folders.h"
#include "image/formats.h"

namespace diptych {
namespace {

constexpr size_t kColumnsListed = 20, kBytesOfValueSeen = 4096;

bool is_titled(const SeenColumn& column, std::string_view titles) {
  return std::ranges::count(split(titles, " "), plain_title(column.title)) > 0;
}

template <class Test>
bool mostly(const SeenColumn& column, const Test& test) {
  return 2 * std::ranges::count_if(column.values, test) > std::ssize(column.values);
}

bool is_url(const std::string& value) { return value.find("://") < value.find(' '); }

bool may_hold_images(const SeenColumn& column) {
  if (mostly(column, is_url)) return false;
  if (!column.holds_bytes && mostly(column, [](const std::string& value) { return has_image_ending(value); }))
    return true;
  if (column.holds_bytes && mostly(column, [](const std::string& value) { return format_of(value).has_value(); }))
    return true;
  return is_titled(column, "image img jpg png webp file filename imagepath imagefile imgpath") &&
         !mostly(column, [](const std::string& value) { return parse_double(value).has_value(); });
}

bool may_hold_labels(const SeenColumn& column) {
  return column.has_class_names || is_titled(column, "label labels class classname category cls");
}

// Words apart, or a script that has no spaces. img2dataset's own columns and the like do not count.
bool may_hold_captions(const SeenColumn& column) {
  if (is_titled(column, "caption captions text txt description sentence sentences alttext prompt")) return true;
  if (mostly(column, is_url) || may_hold_images(column) || may_hold_labels(column) ||
      is_titled(column, "errormessage exif status license licence split"))
    return false;
  return mostly(column, [](const std::string& value) {
    const bool has_letters = std::ranges::any_of(value, [](unsigned char c) { return std::isalpha(c) != 0; });
    return is_utf8(value.substr(0, value.rfind(' '))) && !value.starts_with('{') &&
           (!is_ascii(value) || (has_letters && value.find(' ') != std::string::npos));
  });
}

// Images inside a Parquet file win over their names beside them.
Strings candidates_for(Column::Holds holds, const std::vector<SeenColumn>& seen, const Strings& taken) {
  const auto fits = holds == Column::Holds::kImages     ? may_hold_images
                    : holds == Column::Holds::kCaptions ? may_hold_captions
                                                        : may_hold_labels;
  const bool wants_bytes = holds == Column::Holds::kImages && std::ranges::any_of(seen, [](const SeenColumn& column) {
                             return column.holds_bytes && may_hold_images(column);
                           });
  Strings titles;
  for (const SeenColumn& column : seen) {
    if (!column.title.empty() && std::ranges::count(taken, column.title) == 0 && fits(column) &&
        (column.holds_bytes || !wants_bytes))
      titles.push_back(column.title);
  }
  return titles;
}

// A table without one would lose its first row to a guess.
bool seems_to_have_header(const std::vector<SeenColumn>& seen) {
  if (seen.size() == 1 && !seen[0].holds_bytes)
    return may_hold_images({seen[0].title}) || may_hold_captions({seen[0].title}) || may_hold_labels(seen[0]);
  return std::ranges::none_of(seen, [](const SeenColumn& column) {
    return has_image_ending(trim(column.title)) || parse_double(trim(column.title));
  });
}

[[noreturn]] void fail_to_choose(const Column& column, const Strings& candidates, const std::vector<SeenColumn>& seen) {
  if (!candidates.empty()) {
    fail("there is no column '", column.name,
         "', and several could take its place: ", join_some(candidates, kColumnsListed), ". Name one with ",
         column.flag, ".");
  }
  Strings titles;
  for (const SeenColumn& other : seen) titles.push_back(other.title);
  const bool has_urls = column.holds == Column::Holds::kImages &&
                        std::ranges::any_of(seen, [](const SeenColumn& other) { return mostly(other, is_url); });
  throw MissingColumn(concat("there is no column '", column.name, "' (found: ", join_some(titles, kColumnsListed), ").",
                             column.flag.empty() ? "" : concat(" Name one with ", column.flag, "."),
                             has_urls ? " Images at URLs must be downloaded first, as img2dataset does." : ""));
}

}  // namespace

Column image_column(const TableOptions& options) {
  return {options.image_column, "--csv-img-key", Column::Holds::kImages,
          options.image_column == TableOptions().image_column};
}

Column caption_column(const TableOptions& options) {
  return {options.caption_column, "--csv-caption-key", Column::Holds::kCaptions,
          !options.names_caption_column && options.caption_column == TableOptions().caption_column};
}

std::vector<Column> columns_for(const TableOptions& options, Annotation annotation) {
  Column second = caption_column(options);
  second.is_optional = annotation == Annotation::kNone;
  if (annotation == Annotation::kLabel)
    second = {options.label_column, "--csv-label-key", Column::Holds::kLabels,
              options.label_column == TableOptions().label_column};
  return {image_column(options), second};
}

void SeenColumn::add(std::string_view value) {
  value = value.substr(0, kBytesOfValueSeen);
  if (values.size() < kMostValues && !trim(value).empty()) values.emplace_back(holds_bytes ? value : trim(value));
}

Strings choose_columns(const std::vector<Column>& wanted, const std::vector<SeenColumn>& seen,
                       const std::string& table) {
  Strings titles, chosen, guesses;
  for (const SeenColumn& column : seen) titles.push_back(column.title);
  for (const Column& column : wanted) {
    const std::optional<size_t> place = find_column(titles, column.name);
    chosen.push_back(place ? titles[*place] : "");
  }
  const bool has_header = seems_to_have_header(seen);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!chosen[i].empty()) continue;
    const Column& column = wanted[i];
    const Strings candidates =
        column.may_be_guessed && has_header ? candidates_for(column.holds, seen, chosen) : Strings();
    if (candidates.size() != 1 && !column.is_optional) fail_to_choose(column, candidates, seen);
    if (candidates.size() == 1) chosen[i] = candidates[0];
    if (!column.is_optional) guesses.push_back(concat(column.flag, " '", chosen[i], "'"));
  }
  if (!guesses.empty()) log::info(table, ": reading it with ", join(guesses, " "));
  return chosen;
}

std::optional<size_t> find_column(const Strings& titles, const std::string& name) {
  auto found = std::ranges::find(titles, name);
  if (found == titles.end()) found = std::ranges::find(titles, plain_title(name), plain_title);
  if (found == titles.end()) return std::nullopt;
  return found - titles.begin();
}

std::string plain_title(std::string_view title) {
  std::string plain = ascii_lower(replace_all(trim(title), "\u00A0", ""));
  std::erase_if(plain, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return plain;
}

}  // namespace diptych
