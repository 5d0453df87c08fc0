#pragma once

#include "io/file.h"

namespace diptych {

// A folder that is filled under a hidden name, and appears whole on `commit`.
class NewFolder {
 public:
  // Fails if anything but an empty folder is at `path`. Clears away what a killed job left for it.
  explicit NewFolder(const fs::path& path);
  ~NewFolder();
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;

  // Where to write `name`.
  fs::path operator/(const fs::path& name) const;
  void commit();

 private:
  fs::path path_;
  fs::path partial_;
  std::unique_ptr<File> lock_;
};

}  // namespace diptych
