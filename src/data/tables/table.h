#pragma once

#include "data/shards/parser.h"
#include "io/file.h"

namespace diptych {

struct TableOptions {
  std::optional<char> separator;  // If empty: whichever of tab, comma, semicolon and bar gives the columns.
  std::string image_column = "filepath";
  std::string caption_column = "title";
  std::string label_column = "label";
  bool names_caption_column = false;  // A flag has, and so says that there is a table.
  std::string encoding;               // Of the table, or of a folder's caption files. See `read_text_file`.
  bool keeps_flawed_rows = false;     // Those with no caption or no file, for a caller that reports them itself.
  bool checks_files = true;           // That they exist. If not, another rank does, and only the first is looked for.
};

// .csv, .tsv, .jsonl or .ndjson. A .txt file may be a table too.
bool has_table_ending(const fs::path& path);

// A CSV, TSV or JSON Lines file of image paths and captions. Relative paths count from the working directory, as in
// open_clip, or from the table's folder if the images are there instead. With kLabel, a sample's caption is from the
// column of labels.
std::unique_ptr<Source> open_table(const fs::path& path, const TableOptions& options,
                                   Annotation annotation = Annotation::kCaption);

}  // namespace diptych
