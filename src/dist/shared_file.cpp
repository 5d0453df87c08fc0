#include "dist/shared_file.h"

#include <algorithm>

#include "dist/agreement.h"

namespace diptych {
namespace {

constexpr uint64_t kBytesPerBroadcast = 64 << 20;
constexpr uint64_t kBytesCompared = 1 << 16;

// Its size and a hash of its end, where an archive keeps its checksums. -1 if it cannot be read.
std::vector<int64_t> fingerprint(const fs::path& path) try {
  const uint64_t size = File(path).size();
  const uint64_t count = std::min(size, kBytesCompared);
  return {static_cast<int64_t>(size),
          static_cast<int64_t>(std::hash<std::string>()(read_file_range(path, size - count, count)))};
} catch (const Error&) {
  return {-1, -1};
}

}  // namespace

SharedFile::SharedFile(const Group& group, fs::path path) : path_(std::move(path)) {
  const auto found = all_gather_numbers(group, fingerprint(path_));
  if (found[0][0] < 0 || std::ranges::count(found, found[0]) == group.size()) return;
  if (found[group.rank()] != found[0]) copy_ = File::in_memory();
  const auto size = static_cast<uint64_t>(found[0][0]);
  for (uint64_t done = 0; done < size; done += kBytesPerBroadcast) {
    const uint64_t count = std::min(kBytesPerBroadcast, size - done);
    const std::string bytes = broadcast_string(group, group.is_rank0() ? read_file_range(path_, done, count) : "");
    if (copy_) copy_->write(bytes);
  }
  if (copy_) path_ = copy_->path();
}

}  // namespace diptych
