#include "io/new_folder.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace diptych {
namespace {

constexpr const char* kLock = "lock";
constexpr const char* kContent = "content";
constexpr const char* kScratch = "scratch";

std::vector<fs::path> entries_of(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

fs::path whole_path_of(const fs::path& folder) { return fs::absolute(folder / "").lexically_normal().parent_path(); }

// An empty folder that is there stays, since it may be a mount point or someone's working directory.
fs::path partial_folder_of(const fs::path& folder) {
  return (fs::exists(folder) ? folder : folder.parent_path()) / concat(".", folder.filename().string(), ".partial");
}

}  // namespace

NewFolder::NewFolder(const fs::path& path) : path_(whole_path_of(path)), partial_(partial_folder_of(path_)) {
  const bool exists = fs::exists(path_);
  const auto is_partial = [&](const fs::path& entry) { return entry == partial_; };
  if (exists && (!fs::is_directory(path_) || !std::ranges::all_of(entries_of(path_), is_partial)))
    fail(path.string(), " is there already. Give --output a new or an empty folder.");
  make_directories(partial_);
  lock_ = std::make_unique<File>(partial_ / kLock, File::Mode::kAppend);
  if (!lock_->try_lock()) fail("another job is writing ", path.string());
  for (const fs::path& abandoned : entries_of(partial_)) {
    if (abandoned.filename() != kLock && abandoned.filename() != kScratch) fs::remove_all(abandoned);
  }
  make_directories(partial_ / kContent);
}

NewFolder::~NewFolder() {
  lock_.reset();
  std::error_code ignored;
  if (!keeps_scratch_ || fs::is_empty(partial_ / kScratch, ignored)) fs::remove_all(partial_, ignored);
}

fs::path NewFolder::scratch() const {
  make_directories(partial_ / kScratch);
  return partial_ / kScratch;
}

fs::path NewFolder::scratch_of(const fs::path& path) { return partial_folder_of(whole_path_of(path)) / kScratch; }

fs::path NewFolder::operator/(const fs::path& name) const {
  make_directories((partial_ / kContent / name).parent_path());
  return partial_ / kContent / name;
}

void NewFolder::commit() {
  if (partial_.parent_path() != path_) {
    fs::rename(partial_ / kContent, path_);
    return;
  }
  for (const fs::path& entry : entries_of(partial_ / kContent)) fs::rename(entry, path_ / entry.filename());
}

}  // namespace diptych
