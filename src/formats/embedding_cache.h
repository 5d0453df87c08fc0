#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "io/file.h"

namespace diptych {

// One model's embeddings by the digests of their images, in a file that grows at its end. docs/formats.md describes it.
// Any number of processes may share it. A damaged record counts as absent, and a file that cannot be written costs a
// warning.
class EmbeddingCache {
 public:
  static constexpr uint32_t kFormatVersion = 2;

  struct Header {
    int64_t columns = 0;
    std::string model;                 // Its name, for people.
    std::vector<std::string> weights;  // Absolute paths.
    int64_t stamp = 0;                 // See `digest_of_stamps`.
  };

  struct Record {
    int64_t digest = 0;
    std::span<const float> row;
    std::string_view file;  // The absolute path of the file that holds the image. Empty if it came from a stream.
    int64_t stamp = 0;
  };

  // The header of a file that has one. Fails otherwise.
  static Header header_of(const fs::path& path);

  // Reads what is there. The file is made by the first `add`.
  EmbeddingCache(fs::path path, Header header);

  // Among the records that the file held at the start; empty if there is none. The row lasts as long as this object.
  // One thread may call this while another calls `add`.
  std::span<const float> find(int64_t digest) const;
  int64_t size() const { return std::ssize(records_); }

  void add(std::span<const Record> records);
  bool has_failed() const { return has_failed_; }

  // Reads the file again and rewrites it with the records that `keeps`, or removes it if there are none. Returns their
  // number. Other processes keep what they have read, and go on adding.
  int64_t prune(const std::function<bool(const Record&)>& keeps);

 private:
  void read();
  std::unique_ptr<File> lock() const;
  std::string header_bytes() const;
  std::string_view record_at(std::string_view rest) const;

  fs::path path_;
  Header header_;
  MappedFile file_;
  std::unordered_map<int64_t, std::string_view> records_;
  bool has_failed_ = false;
};

// Changes when any of the files does.
int64_t digest_of_stamps(std::span<const std::string> files);

// A cache of version 1, which served one list of sources and is only read.
class FirstEmbeddingCache {
 public:
  FirstEmbeddingCache(fs::path path, int64_t columns);

  const fs::path& path() const { return path_; }
  std::span<const float> find(int64_t digest) const;

 private:
  fs::path path_;
  size_t columns_;
  MappedFile file_;
  std::unordered_map<int64_t, std::string_view> records_;
};

}  // namespace diptych
