#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace diptych {

namespace fs = std::filesystem;

// An open file. Every failure names it.
class File {
 public:
  enum class Mode : uint8_t { kRead, kOverwrite, kAppend };

  explicit File(fs::path path, Mode mode = Mode::kRead);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // An empty file with no place on a disk. Others can open it by its path for as long as it is open here.
  static std::unique_ptr<File> in_memory();

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const;
  bool is_regular() const;

  // Reads up to `count` bytes; 0 means the end.
  size_t read(char* out, size_t count);
  void write(std::string_view bytes);
  void truncate();
  void sync();

  // Takes an exclusive advisory lock, which lasts until the file is closed. `lock` waits for it.
  void lock() { lock(/*wait=*/true); }
  bool try_lock() { return lock(/*wait=*/false); }

 private:
  File(fs::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  bool lock(bool wait);

  fs::path path_;
  int descriptor_;
};

// Writes beside `path` and renames on `commit`, so that `path` is always either its old content or all of the new.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  File& file() { return file_; }
  void commit();

  // Deletes what killed processes left half-written in `folder`. Nothing may be writing there.
  static void remove_abandoned(const fs::path& folder);

 private:
  fs::path path_;
  File file_;
};

// A file's bytes in the address space, for as long as `owner` lives.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// A regular one, or a link to one. False too where that cannot be found out.
bool is_file(const fs::path& path);

// A named pipe, a socket or a device. Opening or reading one may wait for ever.
bool is_special_file(const fs::path& path);

// For the name of a temporary file. Process ids will not do, since machines that share a folder share those too.
std::string unique_suffix();

MappedFile map_file(const fs::path& path);
std::string read_file(const fs::path& path);
std::string read_file_range(const fs::path& path, uint64_t offset, uint64_t count);
void write_file_atomically(const fs::path& path, std::string_view bytes);

// Gives `to` the content of `from`, atomically, and without a copy where the file system has hard links.
void duplicate_file(const fs::path& from, const fs::path& to);

void make_directories(const fs::path& path);

// Makes `wanted`, or if that is taken the first free one of `wanted-2`, `wanted-3` and so on, and returns it.
fs::path make_new_directory(const fs::path& wanted);

// XDG_CACHE_HOME, or ~/.cache.
fs::path user_cache_folder();

}  // namespace diptych
