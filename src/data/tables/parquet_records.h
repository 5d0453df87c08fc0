#pragma once

#include "data/tables/records.h"
#include "formats/parquet.h"

// The columns and records of Parquet files.
namespace diptych {

// As `choose_columns`, from the file's first rows.
Strings choose_parquet_columns(ParquetReader& file, const std::vector<Column>& wanted, const std::string& table);

// Whether its images are inside it, and not files that it names.
bool parquet_holds_images(const std::string& path, const TableOptions& options);

// Null if there is none.
const ParquetColumn* find_parquet_column(const ParquetReader& file, const std::string& name);

// The classes that the metadata gives a column, which must exist. Empty if it gives none.
Strings classes_of_column(const ParquetReader& file, const std::string& name);

// The names of a column's values, if it numbers classes that the metadata names. A number with no name gives null.
void name_class(Json& value, const ParquetColumn& column);

// Failures do not name the file.
void read_parquet_records(const RecordRequest& request, const TakeRecord& take);

}  // namespace diptych
