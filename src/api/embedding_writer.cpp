#include "api/embedding_writer.h"

#include "base/error.h"
#include "base/log.h"
#include "device/transfer.h"

namespace diptych {
namespace {

fs::path with_its_folder(const fs::path& path) {
  make_directories(path.parent_path());
  return path;
}

}  // namespace

at::Tensor finite_on_host(const at::Tensor& embeddings) {
  at::Tensor rows = embeddings.cpu();
  if (!std::isfinite(rows.sum().item<double>())) fail("the model's embeddings are not finite");
  return rows;
}

EmbeddingWriter::EmbeddingWriter(const fs::path& path, int64_t columns, const fs::path& input)
    : path_(path), rows_(with_its_folder(path), columns) {
  const fs::path names = fs::path(path).replace_extension(".txt");
  if (std::error_code ignored; !fs::equivalent(names, input, ignored)) names_.emplace(names);
}

void EmbeddingWriter::append(const at::Tensor& rows, std::span<const std::string> names) {
  rows_.append(to_vector<float>(finite_on_host(rows)));
  count_ += rows.size(0);
  std::string lines;
  for (const std::string& name : names) lines += replace_all(replace_all(name, "\n", "\\n"), "\r", "\\r") + '\n';
  if (names_) names_->file().write(lines);
}

void EmbeddingWriter::commit() {
  if (names_) names_->commit();
  rows_.commit();
  log::info("Wrote ", count_, " embeddings to ", path_.string());
}

}  // namespace diptych
