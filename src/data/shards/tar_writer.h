#pragma once

#include "io/file.h"

struct archive;

namespace diptych {

// A plain tar file whose bytes depend only on its members. It appears on `commit`.
class TarWriter {
 public:
  explicit TarWriter(const fs::path& path);

  void add(const std::string& name, std::string_view bytes);
  void commit();

 private:
  void check(int64_t status) const;

  fs::path path_;
  AtomicFile file_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace diptych
