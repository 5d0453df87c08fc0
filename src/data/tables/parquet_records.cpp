#include "data/tables/parquet_records.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/classes.h"
#include "data/tables/json_records.h"
#include "io/stream.h"

namespace diptych {
namespace {

Strings titles_of(const ParquetReader& file) {
  Strings titles;
  for (const ParquetColumn& column : file.columns()) titles.push_back(column.name);
  return titles;
}

}  // namespace

Strings choose_parquet_columns(ParquetReader& file, const std::vector<Column>& wanted, const std::string& table) {
  std::vector<SeenColumn> seen;
  for (const ParquetColumn& column : file.columns())
    seen.push_back(
        {.title = column.name, .holds_bytes = column.holds_bytes, .has_class_names = !column.class_names.empty()});
  const Strings titles = titles_of(file);
  const auto needs_guess = [&](const Column& column) {
    return column.may_be_guessed && !find_column(titles, column.name);
  };
  if (!file.rows_in_groups().empty() && std::ranges::any_of(wanted, needs_guess)) {
    const ParquetReader::Rows rows = file.read(0, titles);
    for (size_t i = 0; i < SeenColumn::kMostValues; ++i) survey_object(rows().value_or(Json::object()), seen);
  }
  return choose_columns(wanted, seen, table);
}

const ParquetColumn* find_parquet_column(const ParquetReader& file, const std::string& name) {
  const std::optional<size_t> place = name.empty() ? std::nullopt : find_column(titles_of(file), name);
  return place ? &file.columns()[*place] : nullptr;
}

bool parquet_holds_images(const std::string& path, const TableOptions& options) {
  return in_context(path, [&] {
    const std::unique_ptr<ParquetReader> file = ParquetReader::open(local_path(path).value_or(path));
    const Column wanted = image_column(options);
    if (const ParquetColumn* named = find_parquet_column(*file, wanted.name)) return named->holds_bytes;
    if (std::ranges::none_of(file->columns(), &ParquetColumn::holds_bytes)) return false;
    Column guessed = wanted;
    guessed.is_optional = true;  // With several, the shards' reader asks which.
    const ParquetColumn* chosen = find_parquet_column(*file, choose_parquet_columns(*file, {guessed}, path)[0]);
    return chosen == nullptr || chosen->holds_bytes;
  });
}

Strings classes_of_column(const ParquetReader& file, const std::string& name) {
  Strings names = find_parquet_column(file, name)->class_names;
  for (std::string& one : names) one = as_class_name(one);
  return names;
}

void name_class(Json& value, const ParquetColumn& column) {
  if (column.class_names.empty() || !value.is_number_integer()) return;
  const auto number = value.get<int64_t>();
  if (number >= std::ssize(column.class_names))
    fail("'", column.name, "' has the class ", number, ", and the metadata names ", column.class_names.size());
  value = number < 0 ? Json() : Json(column.class_names[number]);
}

void read_parquet_records(const RecordRequest& request, const TakeRecord& take) {
  const std::unique_ptr<ParquetReader> file = ParquetReader::open(local_path(request.table).value_or(request.table));
  const Strings titles = choose_parquet_columns(*file, request.columns, request.table);
  Strings present = titles;
  std::erase(present, "");
  std::vector<const ParquetColumn*> columns;
  for (const std::string& title : present) columns.push_back(find_parquet_column(*file, title));
  Place place{"row"};
  for (int64_t group = 0, groups = std::ssize(file->rows_in_groups()); group < groups; ++group) {
    for (const ParquetReader::Rows rows = file->read(group, present); std::optional<Json> row = rows();) {
      for (const ParquetColumn* column : columns) name_class((*row)[column->name], *column);
      take_object(place, *row, request.columns, titles, take);
      ++place.number;
    }
  }
}

}  // namespace diptych
