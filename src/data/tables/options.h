#pragma once

#include <optional>

#include "base/strings.h"

namespace diptych {

// Which members of a tar's samples are read, by their endings in lower case. The first that a sample has counts.
struct MemberKeys {
  Strings images;  // If empty, any image.
  Strings texts{"txt"};
  Strings json_texts;                // Keys of the .json member. They take the place of `texts`.
  std::vector<double> json_weights;  // If given, training draws among those keys.

  bool operator==(const MemberKeys&) const = default;
};

// Where the parts of a sample are: in which columns of a table, or in which members of a shard.
struct TableOptions {
  std::optional<char> separator;  // If empty: whichever of tab, comma, semicolon and bar gives the columns.
  std::string image_column = "filepath";
  std::string caption_column = "title";
  std::string label_column = "label";
  bool names_caption_column = false;  // A flag has, and so says that there is a table.
  std::string encoding;               // Of the table, or of a folder's caption files. See `read_text_file`.
  bool keeps_flawed_rows = false;     // Those with no caption or no file, for a caller that reports them itself.
  bool checks_files = true;           // That they exist. If not, another rank does, and only the first is looked for.
  std::string image_folder;           // That relative paths start from, if the user has said.
  MemberKeys members;
};

}  // namespace diptych
