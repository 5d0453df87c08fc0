#include "formats/embedding_cache.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/log.h"
#include "formats/zip.h"
#include "io/digest.h"

namespace diptych {
namespace {

constexpr std::string_view kCacheMagic = "DIPTYCHE", kRecordMark = "\xFFROW";
constexpr size_t kBeforeRow = 24;  // The mark, the length of the path, and two digests.
constexpr size_t kWord = 4;        // All parts start at multiples of this, so rows are used where they lie.

size_t in_words(size_t bytes) { return (bytes + kWord - 1) / kWord * kWord; }

bool is_whole(std::string_view record) {
  const size_t content = record.size() - sizeof(uint32_t);
  return ByteReader(record, content).read<uint32_t>() == crc_of(record.substr(0, content));
}

std::span<const float> floats_at(std::string_view record, size_t offset, size_t count) {
  return {reinterpret_cast<const float*>(record.data() + offset), count};
}

std::string cache_start(uint32_t version, int64_t columns) {
  std::string bytes(kCacheMagic);
  append_numbers(bytes, version, static_cast<uint32_t>(columns));
  return bytes;
}

void append_text(std::string& bytes, std::string_view text) {
  append_numbers(bytes, static_cast<uint32_t>(text.size()));
  bytes.append(text).resize(in_words(bytes.size()));
}

std::string take_text(ByteReader& reader) {
  const auto size = reader.read<uint32_t>();
  return std::string(reader.take(in_words(size)).substr(0, size));
}

EmbeddingCache::Header take_header(ByteReader& reader) {
  if (reader.take(kCacheMagic.size()) != kCacheMagic || reader.read<uint32_t>() != EmbeddingCache::kFormatVersion)
    fail("it is no cache of embeddings of version ", EmbeddingCache::kFormatVersion);
  EmbeddingCache::Header header{.columns = reader.read<uint32_t>()};
  header.stamp = reader.read<int64_t>();
  header.model = take_text(reader);
  for (auto count = reader.read<uint32_t>(); count > 0; --count) header.weights.push_back(take_text(reader));
  return header;
}

std::string record_bytes(const EmbeddingCache::Record& record) {
  std::string bytes(kRecordMark);
  append_numbers(bytes, static_cast<uint32_t>(record.file.size()), record.digest, record.stamp);
  bytes.append(reinterpret_cast<const char*>(record.row.data()), record.row.size_bytes()).append(record.file);
  bytes.resize(in_words(bytes.size()));
  append_numbers(bytes, crc_of(bytes));
  return bytes;
}

EmbeddingCache::Record parse_record(std::string_view bytes, size_t columns) {
  ByteReader reader(bytes, kRecordMark.size());
  const auto path_bytes = reader.read<uint32_t>();
  return {.digest = reader.read<int64_t>(),
          .row = floats_at(bytes, kBeforeRow, columns),
          .file = bytes.substr(kBeforeRow + columns * sizeof(float), path_bytes),
          .stamp = reader.read<int64_t>()};
}

}  // namespace

int64_t digest_of_stamps(std::span<const std::string> files) {
  std::string stamps;
  for (const std::string& file : files) stamps += stamp_of(file);
  return digest_of({stamps});
}

EmbeddingCache::Header EmbeddingCache::header_of(const fs::path& path) {
  const MappedFile file = map_file(path);
  ByteReader reader(file.bytes);
  return take_header(reader);
}

EmbeddingCache::EmbeddingCache(fs::path path, Header header) : path_(std::move(path)), header_(std::move(header)) {
  try {
    read();
  } catch (const Error& error) {
    log::warning("The cached embeddings are not used: ", error.what());
  }
}

std::string EmbeddingCache::header_bytes() const {
  std::string bytes = cache_start(kFormatVersion, header_.columns);
  append_numbers(bytes, header_.stamp);
  append_text(bytes, header_.model);
  append_numbers(bytes, static_cast<uint32_t>(header_.weights.size()));
  for (const std::string& file : header_.weights) append_text(bytes, file);
  return bytes;
}

// Empty if none starts there. A killed process may have left half a record, with later ones after it.
std::string_view EmbeddingCache::record_at(std::string_view rest) const {
  if (rest.size() < kBeforeRow || !rest.starts_with(kRecordMark)) return {};
  const size_t path_bytes = ByteReader(rest, kRecordMark.size()).read<uint32_t>();
  const size_t size = kBeforeRow + header_.columns * sizeof(float) + in_words(path_bytes) + sizeof(uint32_t);
  if (size > rest.size()) return {};
  const std::string_view record = rest.substr(0, size);
  return rest.substr(size).starts_with(kRecordMark) || is_whole(record) ? record : std::string_view();
}

// The header is passed over like anything else that is no record.
void EmbeddingCache::read() {
  records_.clear();
  if (!is_file(path_)) return;
  file_ = map_file(path_);
  for (std::string_view rest = file_.bytes; rest.size() >= kWord;) {
    const std::string_view record = record_at(rest);
    if (!record.empty()) records_[parse_record(record, header_.columns).digest] = record;
    rest.remove_prefix(std::max(record.size(), kWord));
  }
}

std::span<const float> EmbeddingCache::find(int64_t digest) const {
  const auto found = records_.find(digest);
  if (found == records_.end() || !is_whole(found->second)) return {};
  return floats_at(found->second, kBeforeRow, header_.columns);
}

// The folder holds the names of a user's pictures, and what they show.
std::unique_ptr<File> EmbeddingCache::lock() const {
  const fs::path folder = path_.parent_path();
  make_directories(folder);
  std::error_code ignored;
  fs::permissions(folder, fs::perms::others_all | fs::perms::group_all, fs::perm_options::remove, ignored);
  auto file = std::make_unique<File>(folder / ".lock", File::Mode::kAppend);
  file->lock();
  return file;
}

// In one write, so that records do not mix where the file system has no locks.
void EmbeddingCache::add(std::span<const Record> records) try {
  if (has_failed_ || records.empty()) return;
  std::string bytes;
  for (const Record& record : records) bytes += record_bytes(record);
  const std::unique_ptr<File> held = lock();
  File file(path_, File::Mode::kAppend);
  const uint64_t size = file.size();
  file.write((size == 0 ? header_bytes() : std::string(in_words(size) - size, '\0')) + bytes);
} catch (const Error& error) {
  log::warning("The embeddings are not kept: ", error.what(), ". XDG_CACHE_HOME names another folder.");
  has_failed_ = true;
}

int64_t EmbeddingCache::prune(const std::function<bool(const Record&)>& keeps) {
  const std::unique_ptr<File> held = lock();
  AtomicFile::remove_abandoned(path_.parent_path());
  read();
  std::vector<std::string_view> kept;
  for (const auto& [digest, record] : records_) {
    if (keeps(parse_record(record, header_.columns)) && is_whole(record)) kept.push_back(record);
  }
  if (kept.empty()) {
    fs::remove(path_);
    return 0;
  }
  std::ranges::sort(kept, {}, &std::string_view::data);  // Sources are read in the order in which they were added.
  AtomicFile output(path_);
  output.file().write(header_bytes());
  for (const std::string_view record : kept) output.file().write(record);
  output.commit();
  return std::ssize(kept);
}

FirstEmbeddingCache::FirstEmbeddingCache(fs::path path, int64_t columns)
    : path_(std::move(path)), columns_(columns), file_(map_file(path_)) {
  const std::string header = cache_start(1, columns);
  if (!file_.bytes.starts_with(header)) return;
  const size_t size = sizeof(int64_t) + columns_ * sizeof(float) + sizeof(uint32_t);
  for (ByteReader reader(file_.bytes, header.size()); reader.rest().size() >= size;) {
    const std::string_view record = reader.take(size);
    records_[ByteReader(record).read<int64_t>()] = record;
  }
}

std::span<const float> FirstEmbeddingCache::find(int64_t digest) const {
  const auto found = records_.find(digest);
  if (found == records_.end() || !is_whole(found->second)) return {};
  return floats_at(found->second, sizeof(int64_t), columns_);
}

}  // namespace diptych
