#include "io/digest.h"

#include <sys/stat.h>

#include "base/strings.h"
#include "io/file.h"
#include "io/sha256.h"

namespace diptych {

int64_t digest_of(std::initializer_list<std::string_view> parts) {
  Sha256 hash;
  for (const std::string_view part : parts) hash.add(concat(part.size(), ":")).add(part);
  return static_cast<int64_t>(std::stoull(hash.finish().substr(0, 16), nullptr, 16));
}

// The time of the last change of status cannot be set back, as `cp -p` and cameras' clocks do with the other.
std::string stamp_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return concat(fs::absolute(path).lexically_normal().string(), "\n", status.st_size, " ", status.st_mtim.tv_sec, ".",
                status.st_mtim.tv_nsec, " ", status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec);
}

}  // namespace diptych
