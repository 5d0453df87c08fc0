#pragma once

#include "data/shard_parser.h"
#include "io/file.h"

namespace diptych {

struct TableOptions {
  std::optional<char> separator;  // If empty: whichever of tab, comma, semicolon and bar gives the columns.
  std::string image_column = "filepath";
  std::string caption_column = "title";
  std::string label_column = "label";
  bool keeps_flawed_rows = false;  // Those with no caption or no file, for a caller that reports them itself.
};

// A CSV, TSV or JSON Lines file of image paths and captions. Relative paths count from the working directory, as in
// open_clip, or from the table's folder if the images are there instead. With kLabel, a sample's caption is from the
// column of labels.
std::unique_ptr<Source> open_table(const fs::path& path, const TableOptions& options,
                                   Annotation annotation = Annotation::kCaption);

}  // namespace diptych
