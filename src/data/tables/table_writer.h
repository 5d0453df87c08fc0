#pragma once

#include "formats/parquet.h"

namespace diptych {

// CSV or Parquet, by the path's ending. In CSV a text never starts as a formula does.
std::unique_ptr<TableWriter> write_table(const fs::path& path, const std::vector<TableColumn>& columns);

// Fails unless the path has one of those endings, and is free or holds a table whose columns start with `columns`.
void check_table_replaceable(const fs::path& path, const std::vector<TableColumn>& columns);

}  // namespace diptych
