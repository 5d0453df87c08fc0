#pragma once

#include <map>
#include <stop_token>

#include "io/file.h"

namespace diptych {

// S3 through the `aws` command, as in open_clip, so that the user's credentials, profile and endpoint apply.
class S3 {
 public:
  static bool is_address(std::string_view address) { return address.starts_with("s3://"); }

  // A command fails if it reports no progress for that long, and a few seconds to start.
  explicit S3(double stall_seconds) : silent_seconds_(stall_seconds + 10) {}

  // The sizes of the files directly in `folder`, by name.
  std::map<std::string, uint64_t> list(const std::string& folder) const;

  void download(const std::string& address, File& file) const;
  std::unique_ptr<File> download_to_memory(const std::string& address) const;

  // Copies every file in and below `local`.
  void upload(const fs::path& local, const std::string& folder, const std::stop_token& stop = {}) const;

  void move(const std::string& from, const std::string& to) const;

 private:
  double silent_seconds_;
};

}  // namespace diptych
