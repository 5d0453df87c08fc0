#include "io/outputs.h"

#include "base/error.h"

namespace diptych {

void check_replaceable(const fs::path& path, std::string_view kind, std::string_view flag,
                       const IsEarlierOutput& is_earlier_output) {
  if (std::error_code ignored; !fs::exists(fs::symlink_status(path, ignored))) return;
  if (is_file(path)) {
    const MappedFile file = map_file(path);
    if (file.bytes.empty() || is_earlier_output(file.bytes)) return;
  }
  fail_usage(path.string(), " would be replaced, and is not ", kind, ". Move it, or choose another ", flag, ".");
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

}  // namespace diptych
