#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "base/error.h"

namespace diptych {
namespace {

int open_flags(File::Mode mode) {
  if (mode == File::Mode::kRead) return O_CLOEXEC | O_RDONLY;
  return O_CLOEXEC | O_WRONLY | O_CREAT | (mode == File::Mode::kAppend ? O_APPEND : O_TRUNC);
}

// A library's host may have closed standard error, and log lines must not reach the file that takes its number.
int open_above_streams(const fs::path& path, File::Mode mode) {
  const int descriptor = open(path.c_str(), open_flags(mode), 0666);
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  return moved;
}

struct stat status_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail_system("cannot read ", file.path().string());
  return status;
}

// Hidden, so that patterns such as `checkpoints/*` never find a half-written file.
fs::path partial_path(const fs::path& path) {
  return path.parent_path() / concat(".", path.filename().string(), ".", unique_suffix(), ".partial");
}

// Fills `out` unless the file ends first, and returns how much it filled.
size_t read_fully(File& file, char* out, size_t count) {
  size_t filled = 0;
  while (filled < count) {
    const size_t got = file.read(out + filled, count - filled);
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

}  // namespace

File::File(fs::path path, Mode mode) : path_(std::move(path)), descriptor_(open_above_streams(path_, mode)) {
  if (descriptor_ < 0) fail_system(mode == Mode::kRead ? "cannot open " : "cannot write ", path_.string());
}

File::~File() { close(descriptor_); }

std::unique_ptr<File> File::in_memory() {
  const int descriptor = memfd_create("diptych", MFD_CLOEXEC);
  if (descriptor < 0) fail_system("cannot make a file in memory");
  return std::unique_ptr<File>(new File(concat("/proc/", getpid(), "/fd/", descriptor), descriptor));
}

uint64_t File::size() const { return status_of(*this).st_size; }

bool File::is_regular() const { return S_ISREG(status_of(*this).st_mode); }

size_t File::read(char* out, size_t count) {
  const ssize_t got = TEMP_FAILURE_RETRY(::read(descriptor_, out, count));
  if (got < 0) fail_system("cannot read ", path_.string());
  return got;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (written < 0) fail_system("cannot write ", path_.string());
    bytes.remove_prefix(written);
  }
}

void File::truncate() {
  if (ftruncate(descriptor_, 0) != 0) fail_system("cannot write ", path_.string());
}

void File::sync() {
  // EINVAL: the file system has nothing to sync for this kind of file.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_system("cannot write ", path_.string());
}

bool File::lock(bool wait) {
  if (TEMP_FAILURE_RETRY(flock(descriptor_, wait ? LOCK_EX : LOCK_EX | LOCK_NB)) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  // Some cluster file systems are mounted without locks; the work must still be possible there.
  if (errno != ENOSYS && errno != ENOLCK && errno != EOPNOTSUPP) fail_system("cannot lock ", path_.string());
  return true;
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), file_(partial_path(path_), File::Mode::kOverwrite) {}

AtomicFile::~AtomicFile() { unlink(file_.path().c_str()); }

void AtomicFile::commit() {
  file_.sync();
  if (rename(file_.path().c_str(), path_.c_str()) != 0) fail_system("cannot write ", path_.string());
  File(fs::absolute(path_).parent_path()).sync();
}

void AtomicFile::remove_abandoned(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.') && entry.path().extension() == ".partial") fs::remove(entry);
  }
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_special_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

std::string unique_suffix() { return string_printf("%08x", std::random_device()()); }

MappedFile map_file(const fs::path& path) {
  if (is_special_file(path)) fail(path.string(), " is not a regular file");
  const File file(path);
  if (!file.is_regular()) fail(path.string(), " is not a regular file");
  const size_t size = file.size();
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_system("cannot map ", path.string());
  return {.bytes = {static_cast<const char*>(address), size},
          .owner = std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); })};
}

std::string read_file(const fs::path& path) {
  File file(path);
  // The size is only a hint: a pipe has none.
  std::string bytes(file.size() + 1, '\0');
  size_t filled = read_fully(file, bytes.data(), bytes.size());
  while (filled == bytes.size()) {
    bytes.resize(2 * filled);
    filled += read_fully(file, bytes.data() + filled, bytes.size() - filled);
  }
  bytes.resize(filled);
  return bytes;
}

std::string read_file_range(const fs::path& path, uint64_t offset, uint64_t count) {
  File file(path);
  if (lseek(file.descriptor(), static_cast<off_t>(offset), SEEK_SET) < 0) fail_system("cannot read ", path.string());
  std::string bytes(count, '\0');
  if (read_fully(file, bytes.data(), count) != count) fail(path.string(), " is truncated");
  return bytes;
}

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile output(path);
  output.file().write(bytes);
  output.commit();
}

void duplicate_file(const fs::path& from, const fs::path& to) {
  const fs::path partial = partial_path(to);
  std::error_code error;
  fs::create_hard_link(from, partial, error);
  if (error && fs::copy_file(from, partial, error)) File(partial).sync();
  if (!error) fs::rename(partial, to, error);
  std::error_code ignored;
  fs::remove(partial, ignored);  // Renaming leaves it if the two were one file already.
  if (error) fail("cannot write ", to.string(), ": ", error.message());
}

void make_directories(const fs::path& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) fail("cannot create the folder ", path.string(), ": ", error.message());
}

fs::path make_new_directory(const fs::path& wanted) {
  make_directories(wanted.parent_path());
  fs::path path = wanted;
  for (int number = 2; !fs::create_directory(path); ++number) path = concat(wanted.string(), "-", number);
  return path;
}

fs::path user_cache_folder() {
  const std::string chosen = environment("XDG_CACHE_HOME");
  return chosen.empty() ? environment("HOME") + "/.cache" : chosen;
}

}  // namespace diptych
