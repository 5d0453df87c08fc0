#pragma once

#include <exception>
#include <string>

#include "data/source.h"
#include "io/file.h"
#include "io/stream.h"

struct archive;

namespace diptych {

constexpr int64_t kMaxTarMemberBytes = int64_t{1} << 30;
constexpr int64_t kTarBlockBytes = 512;

// Reads the files of a tar archive in order. It may be compressed, and may be several archives end to end.
class TarReader {
 public:
  // `file` is the one that `stream` reads, if any.
  TarReader(std::unique_ptr<ByteStream> stream, std::optional<fs::path> file);

  // For a few members that are known not to be compressed, and to take about so many `bytes`.
  TarReader(std::unique_ptr<ByteStream> stream, uint64_t bytes);

  // Whether it reads a regular file that is not compressed, in which positions are those of the file.
  bool reads_plain_file() const { return plain_file_.has_value(); }

  // Moves to the next file or link and returns its name. Fails if the archive ends without its end marker.
  std::optional<std::string> next();

  // Where the headers of the current file start, or after the last file the end marker.
  uint64_t position() const { return position_; }

  // A link has no bytes to read.
  bool is_link() const { return is_link_; }

  // The current file's bytes.
  std::string read();

  // Where those bytes are, if they can be read later from a local file; otherwise the bytes themselves.
  EncodedImage locate_or_read();

 private:
  void open();
  void check(int64_t status) const;
  void finish();

  static ssize_t on_read(archive* archive, void* self, const void** buffer);
  static int64_t on_skip(archive* archive, void* self, int64_t count);

  std::unique_ptr<ByteStream> stream_;
  std::optional<fs::path> plain_file_;
  std::string buffer_;
  std::exception_ptr stream_error_;  // Exceptions must not pass through libarchive.
  int64_t size_ = 0;                 // Of the current file.
  uint64_t position_ = 0;
  bool sparse_ = false;
  bool is_link_ = false;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

// A plain tar file whose bytes depend only on its members. It appears on `commit`.
class TarWriter {
 public:
  explicit TarWriter(const fs::path& path);

  void add(const std::string& name, std::string_view bytes);
  void commit();

 private:
  void check(int64_t status) const;

  fs::path path_;
  AtomicFile file_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace diptych
