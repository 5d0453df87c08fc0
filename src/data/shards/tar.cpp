#include "data/shards/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "base/error.h"

namespace diptych {
namespace {

// Small for local files, where reads mostly fetch a few headers between images that are passed over.
constexpr size_t kFileBufferBytes = 8 << 10;
constexpr size_t kStreamBufferBytes = 256 << 10;

}  // namespace

TarReader::TarReader(std::unique_ptr<ByteStream> stream, std::optional<fs::path> file)
    : stream_(std::move(stream)),
      plain_file_(std::move(file)),
      buffer_(plain_file_ ? kFileBufferBytes : kStreamBufferBytes, '\0'),
      archive_(archive_read_new(), archive_read_free) {
  for (const auto support :
       {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
        archive_read_support_filter_zstd, archive_read_support_filter_lz4}) {
    support(archive_.get());
  }
  open();
  const bool compressed = archive_filter_code(archive_.get(), 0) != ARCHIVE_FILTER_NONE;
  if (plain_file_ && (compressed || !fs::is_regular_file(*plain_file_))) plain_file_.reset();
}

TarReader::TarReader(std::unique_ptr<ByteStream> stream, uint64_t bytes)
    : stream_(std::move(stream)),
      buffer_(std::clamp<uint64_t>(bytes, kTarBlockBytes, kStreamBufferBytes), '\0'),
      archive_(archive_read_new(), archive_read_free) {
  open();
}

void TarReader::open() {
  archive_read_support_format_tar(archive_.get());
  check(archive_read_set_format_option(archive_.get(), "tar", "read_concatenated_archives", "1"));
  check(archive_read_open2(archive_.get(), this, nullptr, on_read, on_skip, nullptr));
}

std::optional<std::string> TarReader::next() {
  while (true) {
    if (size_ > 0) check(archive_read_data_skip(archive_.get()));
    const int64_t header_start = archive_filter_bytes(archive_.get(), 0);
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    check(status);
    position_ = archive_read_header_position(archive_.get());
    if (status == ARCHIVE_EOF) {
      const bool has_end_marker = archive_filter_bytes(archive_.get(), 0) - header_start >= kTarBlockBytes;
      finish();
      if (!has_end_marker) fail("the archive is truncated: it has no end marker");
      return std::nullopt;
    }
    size_ = archive_entry_size(entry);
    sparse_ = archive_entry_sparse_count(entry) > 0;
    const char* name = archive_entry_pathname(entry);
    is_link_ = archive_entry_filetype(entry) == AE_IFLNK || archive_entry_hardlink(entry) != nullptr;
    if ((is_link_ || archive_entry_filetype(entry) == AE_IFREG) && name != nullptr) return name;
  }
}

std::string TarReader::read() {
  if (size_ > kMaxTarMemberBytes) fail("a member has ", size_, " bytes, more than the limit of ", kMaxTarMemberBytes);
  std::string bytes(size_, '\0');
  for (size_t filled = 0; filled < bytes.size();) {
    const ssize_t got = archive_read_data(archive_.get(), bytes.data() + filled, bytes.size() - filled);
    check(got > 0 ? ARCHIVE_OK : ARCHIVE_FATAL);
    filled += got;
  }
  return bytes;
}

EncodedImage TarReader::locate_or_read() {
  if (!plain_file_ || sparse_ || size_ > kMaxTarMemberBytes) return read();
  return FileRange{
      .path = *plain_file_, .offset = static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0)), .size = size_};
}

// Reads the stream to its end, which is where a command's exit status shows.
void TarReader::finish() {
  while (!plain_file_ && stream_->read(buffer_.data(), buffer_.size()) > 0) {
  }
}

// Warnings are about names that the locale cannot show; their bytes are still right.
void TarReader::check(int64_t status) const {
  if (stream_error_) std::rethrow_exception(stream_error_);
  if (status >= ARCHIVE_OK || status == ARCHIVE_WARN) return;
  const char* reason = archive_error_string(archive_.get());
  fail("not a whole tar archive: ", reason != nullptr ? trim(reason) : "it is truncated");
}

ssize_t TarReader::on_read(archive* /*archive*/, void* self, const void** buffer) {
  auto& reader = *static_cast<TarReader*>(self);
  *buffer = reader.buffer_.data();
  try {
    return static_cast<ssize_t>(reader.stream_->read(reader.buffer_.data(), reader.buffer_.size()));
  } catch (...) {
    reader.stream_error_ = std::current_exception();
    return ARCHIVE_FATAL;
  }
}

int64_t TarReader::on_skip(archive* /*archive*/, void* self, int64_t count) {
  return static_cast<int64_t>(static_cast<TarReader*>(self)->stream_->skip(count));
}

TarWriter::TarWriter(const fs::path& path)
    : path_(path), file_(path), archive_(archive_write_new(), archive_write_free) {
  check(archive_write_set_format_ustar(archive_.get()));
  check(archive_write_open_fd(archive_.get(), file_.file().descriptor()));
}

void TarWriter::add(const std::string& name, std::string_view bytes) {
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_size(entry.get(), std::ssize(bytes));
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  check(archive_write_header(archive_.get(), entry.get()));
  check(archive_write_data(archive_.get(), bytes.data(), bytes.size()));
}

void TarWriter::commit() {
  check(archive_write_close(archive_.get()));
  file_.commit();
}

void TarWriter::check(int64_t status) const {
  if (status < 0)
    fail("cannot write ", path_.string(), ": ", std::generic_category().message(archive_errno(archive_.get())));
}

}  // namespace diptych
