#include "formats/embedding_cache.h"

#include "base/bytes.h"
#include "base/log.h"
#include "formats/zip.h"

namespace diptych {
namespace {

bool is_whole(std::string_view record) {
  const size_t content = record.size() - sizeof(uint32_t);
  return ByteReader(record, content).read<uint32_t>() == crc_of(record.substr(0, content));
}

}  // namespace

template <class Work>
void EmbeddingCache::try_writing(const Work& work) {
  try {
    if (can_write_) work();
  } catch (const Error& error) {
    log::warning("The embeddings are not kept: ", error.what(), ". XDG_CACHE_HOME names another folder.");
    can_write_ = false;
  }
}

EmbeddingCache::EmbeddingCache(fs::path path, int64_t columns) : path_(std::move(path)), columns_(columns) {
  try_writing([&] { read() ? void() : rewrite(nullptr); });
}

std::string EmbeddingCache::header() const {
  std::string bytes = "DIPTYCHE";
  append_numbers(bytes, kFormatVersion, static_cast<uint32_t>(columns_));
  return bytes;
}

// Returns whether records can be added to the file as it is.
bool EmbeddingCache::read() {
  records_.clear();
  if (std::error_code ignored; !fs::exists(path_, ignored)) return false;
  file_ = map_file(path_);
  if (!file_.bytes.starts_with(header())) return false;
  ByteReader reader(file_.bytes, header().size());
  while (reader.rest().size() >= record_bytes()) {
    const std::string_view record = reader.take(record_bytes());
    records_[ByteReader(record).read<int64_t>()] = record;
  }
  return reader.rest().empty();
}

void EmbeddingCache::rewrite(const std::unordered_set<int64_t>* digests) {
  make_directories(path_.parent_path());
  AtomicFile output(path_);
  output.file().write(header());
  for (const auto& [digest, record] : records_) {
    if (digests == nullptr || digests->contains(digest)) output.file().write(record);
  }
  output.commit();
}

std::span<const float> EmbeddingCache::find(int64_t digest) const {
  const auto found = records_.find(digest);
  if (found == records_.end() || !is_whole(found->second)) return {};
  return {reinterpret_cast<const float*>(found->second.data() + sizeof(int64_t)), columns_};
}

// In one write, so that two searches at once do not mix their records.
void EmbeddingCache::add(std::span<const int64_t> digests, std::span<const float> rows) {
  std::string records;
  for (size_t i = 0; i < digests.size(); ++i) {
    std::string record;
    append_numbers(record, digests[i]);
    record.append(reinterpret_cast<const char*>(&rows[i * columns_]), columns_ * sizeof(float));
    append_numbers(record, crc_of(record));
    records += record;
  }
  try_writing([&] { File(path_, File::Mode::kAppend).write(records); });
}

void EmbeddingCache::keep_only(const std::unordered_set<int64_t>& digests) {
  try_writing([&] {
    if (File(path_).size() / record_bytes() <= 2 * digests.size()) return;
    read();
    rewrite(&digests);
  });
}

}  // namespace diptych
