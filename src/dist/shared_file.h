#pragma once

#include "dist/group.h"
#include "io/file.h"

namespace diptych {

// Rank 0's file on every rank. If any does not find it at the same path, those ranks get a copy in memory.
class SharedFile {
 public:
  SharedFile(const Group& group, fs::path path);
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::unique_ptr<File> copy_;
};

}  // namespace diptych
