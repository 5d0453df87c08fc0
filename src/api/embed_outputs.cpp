#include "api/embed_outputs.h"

#include <cmath>

#include "base/bytes.h"
#include "base/lines.h"
#include "data/folders.h"
#include "formats/embedding_writer.h"
#include "formats/npy.h"
#include "io/outputs.h"

namespace diptych {
namespace {

// 0 unless it is a matrix whose first row has unit length.
int64_t count_embeddings(std::string_view file) {
  const auto shape = npy_matrix_shape(file);
  if (!shape) return 0;
  ByteReader row(file, kNpyHeaderBytes);
  double squares = 0;
  for (int64_t i = 0; i < (*shape)[1]; ++i) squares += std::pow(row.read<float>(), 2);
  return std::abs(squares - 1) < 0.02 ? (*shape)[0] : 0;
}

// A copy of the two files has new times, so images' names are recognised by their endings too.
bool are_names_of(const fs::path& rows, const fs::path& names, std::string_view lines) {
  if (!is_file(rows) || count_embeddings(map_file(rows).bytes) != count_lines(lines)) return false;
  if (fs::last_write_time(names) == fs::last_write_time(rows)) return true;
  while (!lines.empty()) {
    if (!has_image_ending(take_line(lines))) return false;
  }
  return true;
}

}  // namespace

void check_outputs_replaceable(const EmbedOptions& options, const Texts* texts) {
  const fs::path& rows = options.output;
  const fs::path names = EmbeddingWriter::names_beside(rows);
  for (const std::string& address : options.images) {
    if (is_same_file(address, names))
      fail_usage("the names would be written over ", address, ". Choose another --output.");
  }
  check_replaceable(rows, "a file of embeddings", "--output",
                    [](std::string_view file) { return count_embeddings(file) > 0; });
  if (is_same_file(options.texts, names)) return;  // It is then left alone.
  check_replaceable(names, "the list of names that embed wrote beside " + rows.filename().string(), "--output",
                    [&](std::string_view lines) {
                      return (texts != nullptr && lines == texts->lines()) || are_names_of(rows, names, lines) ||
                             are_names_of(EmbeddingWriter::unfinished_rows(rows), names, lines);
                    });
}

}  // namespace diptych
