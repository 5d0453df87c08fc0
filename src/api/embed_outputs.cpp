#include "api/embed_outputs.h"

#include <cmath>
#include <unordered_set>

#include "base/bytes.h"
#include "base/lines.h"
#include "base/secrets.h"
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

bool are_these_texts(std::string_view lines, const Texts& texts) {
  for (Texts::Reader reader(texts); reader.has_more() && !lines.empty();) {
    if (take_line(lines) != as_name_line(reader.next())) return false;
  }
  return lines.empty();
}

// Shards would have to be read for their names, and a folder may have lost a photo, so for those the start is enough.
bool are_these_images(std::string_view lines, const EmbedOptions& options,
                      const std::vector<std::unique_ptr<Source>>& images) {
  std::unordered_set<std::string> names;
  for (const std::string& address : options.images) {
    if (is_folder(address)) names.insert((fs::path(address) / "").string());
  }
  for (const std::unique_ptr<Source>& source : images) {
    for (const std::string& shard : source->shards()) names.insert(shown_address(shard) + "/");
    if (!source->shards().empty()) continue;
    for (const auto stream = source->in_order({}); const std::optional<Sample> sample = stream->next();)
      names.insert(as_name_line(sample->name));
  }
  const auto is_input = [&](const std::string& line) {
    for (size_t slash = line.find('/'); slash != std::string::npos; slash = line.find('/', slash + 1)) {
      if (names.contains(line.substr(0, slash + 1)) && has_image_ending(line)) return true;
    }
    return names.contains(line);
  };
  while (!lines.empty()) {
    if (!is_input(std::string(take_line(lines)))) return false;
  }
  return true;
}

}  // namespace

std::string as_name_line(std::string_view name) { return replace_all(replace_all(name, "\n", "\\n"), "\r", "\\r"); }

void check_outputs_replaceable(const EmbedOptions& options, const std::vector<std::unique_ptr<Source>>& images,
                               const Texts* texts) {
  const fs::path& rows = options.output;
  const fs::path names = EmbeddingWriter::names_beside(rows);
  for (const std::string& address : options.images) {
    if (is_same_file(address, names))
      fail_usage("the names would be written over ", address, ". Choose another --output.");
  }
  check_replaceable(rows, "a file of embeddings", "--output",
                    [](std::string_view file) { return count_embeddings(file) > 0; });
  if (is_same_file(options.texts_file(), names)) return;  // It is then left alone.
  // Without its mark, it must go with the rows, and name only what this command is given.
  const auto is_earlier_output = [&](std::string_view lines) {
    if (EmbeddingWriter::is_marked(names, lines)) return true;
    if (!is_file(rows) || count_embeddings(map_file(rows).bytes) != count_lines(lines)) return false;
    return texts != nullptr ? are_these_texts(lines, *texts) : are_these_images(lines, options, images);
  };
  check_replaceable(names, "a list of names that embed wrote", "--output", is_earlier_output);
}

}  // namespace diptych
