#pragma once

#include "data/tables/records.h"

namespace diptych {

// .csv, .tsv, .json, .jsonl or .ndjson. A .txt or a Parquet file may be a table too.
bool has_table_ending(const fs::path& path);

// Files that are read as one table.
struct Tables {
  Strings files;
  SplitRequest split;
  bool are_metadata = false;  // Of the folders that they lie in, from which their paths start.
  std::string only_within;    // The start of the paths that are wanted.
};

// Image paths with captions. Relative paths count from the working directory, as in open_clip, or from the table's
// folder if the images are there instead. With kLabel, a sample's caption is from the column of labels.
std::unique_ptr<Source> open_tables(const Tables& tables, const TableOptions& options,
                                    Annotation annotation = Annotation::kCaption);

}  // namespace diptych
