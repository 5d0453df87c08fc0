#pragma once

#include "api/inference.h"
#include "io/file.h"

namespace diptych {

struct EmbedOptions {
  InferenceOptions inference;
  std::vector<std::string> images;
  TableOptions table;
  std::string texts;  // A file of lines or a table, in the place of images.
  fs::path output;
  std::string backend;

  fs::path texts_file() const { return texts == "-" ? "/dev/stdin" : texts; }
};

// A quick digest of the output's path and of the inputs. It differs between ranks that have the same flags, but other
// working directories or disks of their own.
std::string outline_of(const EmbedOptions& options);

// Writes unit-length rows to `output`, an .npy file, and their names to the .txt file beside it. It goes on where an
// earlier attempt stopped, if the model and the inputs up to there are the same.
void embed(const Group& group, const EmbedOptions& options);

}  // namespace diptych
