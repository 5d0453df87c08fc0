#pragma once

#include <functional>

#include "data/layouts/splits.h"
#include "data/tables/columns.h"
#include "io/file.h"

// Tables as people save them: separated text in any dialect, perhaps below a title; JSON in several shapes; Parquet.
namespace diptych {

// Where a record starts, as "line 3".
struct Place {
  const char* unit = "line";
  int64_t number = 0;

  std::string text() const { return concat(unit, " ", number); }
};

// Is given each record's fields in the order of the columns. A field that a record lacks is empty, and a list of
// captions gives a record for each.
using TakeRecord = std::function<void(Place, Strings)>;

struct RecordRequest {
  std::vector<Column> columns;
  std::optional<char> separator;  // Detected if it is empty.
  SplitRequest split;
  std::string table;  // Its name, for the log.
};

// The header of separated text is the first record that has all the columns.
void read_records(std::string_view text, const RecordRequest& request, const TakeRecord& take);

// The same for the file `request.table`, which may be Parquet. Failures name it.
void read_table(const RecordRequest& request, const std::string& encoding, const TakeRecord& take);

// Whether `text` starts with a header that has all the `columns`.
bool has_columns(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns);

}  // namespace diptych
