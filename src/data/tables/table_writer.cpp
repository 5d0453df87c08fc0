#include "data/tables/table_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/tables/csv.h"
#include "io/outputs.h"

namespace diptych {
namespace {

template <class Columns>
std::string header_of(const Columns& columns) {
  Strings names;
  for (const auto& column : columns) names.push_back(column.name);
  return join(names, ",");
}

class CsvWriter : public TableWriter {
 public:
  CsvWriter(const fs::path& path, const std::vector<TableColumn>& columns)
      : file_(path), text_(header_of(columns) + "\n") {}

  void add(const Json& row) override {
    constexpr size_t kBytesHeld = 1 << 16;
    for (const Json& value : row)
      text_ += (value.is_string() ? as_csv_cell(value.get<std::string>()) : value.dump()) + ',';
    text_.back() = '\n';
    if (text_.size() > kBytesHeld) file_.file().write(std::exchange(text_, {}));
  }

  void commit() override {
    file_.file().write(text_);
    file_.commit();
  }

 private:
  AtomicFile file_;
  std::string text_;
};

}  // namespace

std::unique_ptr<TableWriter> write_table(const fs::path& path, const std::vector<TableColumn>& columns) {
  make_directories(path.parent_path());
  return has_parquet_ending(path.string()) ? write_parquet(path, columns) : std::make_unique<CsvWriter>(path, columns);
}

void check_table_replaceable(const fs::path& path, const std::vector<TableColumn>& columns) {
  const bool is_parquet = has_parquet_ending(path.string());
  if (!is_parquet && ascii_lower(path.extension().string()) != ".csv")
    fail_usage("give --output a file name that ends in .csv or .parquet");
  if (is_parquet) require_parquet();
  check_replaceable(path, "a table that this command wrote", "--output", [&](std::string_view bytes) {
    try {
      return (is_parquet ? header_of(ParquetReader::open(path)->columns()) : bytes).starts_with(header_of(columns));
    } catch (const Error&) {
      return false;
    }
  });
}

}  // namespace diptych
