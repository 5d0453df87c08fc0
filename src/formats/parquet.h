#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/json.h"
#include "base/strings.h"
#include "io/file.h"

// Parquet files, through Apache Arrow. In a build without it, opening one fails and says what to install.
namespace diptych {

inline bool has_parquet_ending(std::string_view name) { return ascii_lower(name).ends_with(".parquet"); }

struct ParquetColumn {
  std::string name;
  bool holds_bytes = false;    // As they are, or in Hugging Face's pair of `bytes` and `path`.
  bool may_lack_bytes = true;  // In some row, as far as the file's statistics say.
  Strings class_names;         // If Hugging Face's metadata names the classes that it numbers.
};

// Failures do not name the file.
class ParquetReader {
 public:
  // A row is an object with the chosen columns in their order. Bytes are binary values.
  using Rows = std::function<std::optional<Json>()>;

  static std::unique_ptr<ParquetReader> open(const fs::path& path);
  virtual ~ParquetReader() = default;

  virtual const std::vector<ParquetColumn>& columns() const = 0;
  virtual std::vector<int64_t> rows_in_groups() const = 0;

  // Holds a few rows in memory at a time. It must not outlive the reader.
  virtual Rows read(int64_t group, const Strings& columns) = 0;
};

struct TableColumn {
  enum class Type : uint8_t { kText, kInteger, kReal };
  std::string name;
  Type type = Type::kText;
};

// Takes each row as an array with a value for each column. The file appears on `commit`.
class TableWriter {
 public:
  virtual ~TableWriter() = default;
  virtual void add(const Json& row) = 0;
  virtual void commit() = 0;
};

// Texts must be UTF-8.
std::unique_ptr<TableWriter> write_parquet(const fs::path& path, const std::vector<TableColumn>& columns);

// Fails in a build without Arrow.
void require_parquet();

}  // namespace diptych
