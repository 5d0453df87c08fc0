#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "io/file.h"

namespace diptych {

// A file's bytes are not text in the encoding that it was read in.
class EncodingError : public Error {
 public:
  using Error::Error;
};

// Fails unless iconv knows the name.
void check_encoding(const std::string& encoding);

// A file that a person made, as UTF-8. Its byte-order mark says how it is encoded, or else `encoding` does, which is
// UTF-8 if it is empty. An EncodingError gives the first line that cannot be read. The path `-` is standard input.
std::string read_text_file(const fs::path& path, const std::string& encoding = {});

// The same, without a copy of a regular file that is UTF-8 already.
MappedFile map_text_file(const fs::path& path, const std::string& encoding = {});

// Every line of such a file, blank ones too.
std::vector<std::string> read_lines(const fs::path& path, const std::string& encoding = {});

}  // namespace diptych
