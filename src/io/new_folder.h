#pragma once

#include "io/file.h"

namespace diptych {

// A folder that is filled under a hidden name, and appears whole on `commit`.
class NewFolder {
 public:
  // Fails if anything but an empty folder is at `path`. Clears away what a killed job left for it, except in `scratch`.
  explicit NewFolder(const fs::path& path);
  ~NewFolder();
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;

  // Where to write `name`.
  fs::path operator/(const fs::path& name) const;
  void commit();

  // A folder on the same disk, for work that a later job may take up. Other processes find it with `scratch_of`.
  fs::path scratch() const;
  static fs::path scratch_of(const fs::path& path);

  // Whether that outlives this object. It always outlives a kill.
  void keep_scratch(bool keeps) { keeps_scratch_ = keeps; }

 private:
  fs::path path_;
  fs::path partial_;
  std::unique_ptr<File> lock_;
  bool keeps_scratch_ = false;
};

}  // namespace diptych
