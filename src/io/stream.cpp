#include "io/stream.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/secrets.h"
#include "io/http.h"
#include "io/process.h"

namespace diptych {
namespace {

class FileStream : public ByteStream {
 public:
  explicit FileStream(const fs::path& path) : file_(path), size_(file_.size()) {}

  size_t read(char* out, size_t count) override { return file_.read(out, count); }

  uint64_t skip(uint64_t count) override {
    const off_t here = lseek(file_.descriptor(), 0, SEEK_CUR);
    if (here < 0) return 0;
    // Stopping at the end lets the next read find that the file is cut short.
    count = std::min(count, size_ - std::min<uint64_t>(size_, here));
    return lseek(file_.descriptor(), static_cast<off_t>(count), SEEK_CUR) < 0 ? 0 : count;
  }

 private:
  File file_;
  uint64_t size_;
};

// The standard output of a shell command. Reaching the end fails if the command did.
class PipeStream : public ByteStream {
 public:
  PipeStream(const std::string& command, std::stop_token stop)
      : process_({"/bin/sh", "-c", command}, Process::Link::kOutput), stop_(std::move(stop)) {}

  size_t read(char* out, size_t count) override {
    if (const size_t got = process_.read(out, count, stop_)) return got;
    // 128 + SIGPIPE: one stage of the command's own pipeline had read all that it wanted.
    const int status = process_.wait(stop_);
    if (status != 0 && status != 128 + SIGPIPE) fail("the command exited with status ", status);
    return 0;
  }

 private:
  Process process_;
  std::stop_token stop_;
};

}  // namespace

std::optional<fs::path> local_path(const std::string& address) {
  if (address.starts_with("file:")) return address.substr(address.starts_with("file://") ? 7 : 5);
  if (address.starts_with("pipe:") || address.find("://") != std::string::npos) return std::nullopt;
  return address;
}

std::unique_ptr<ByteStream> open_stream(const std::string& address, const std::stop_token& stop) {
  if (const auto path = local_path(address)) return std::make_unique<FileStream>(*path);
  if (address.starts_with("pipe:")) return std::make_unique<PipeStream>(address.substr(5), stop);
  const std::string shown = shown_address(address);
  if (!address.starts_with("http://") && !address.starts_with("https://")) {
    fail("cannot read ", shown, " directly. Fetch it with a command, such as 'pipe:aws s3 cp ", shown, " -'.");
  }
  auto response = std::make_unique<HttpResponse>(HttpRequest{.url = address}, stop);
  if (response->status() != 200) fail("cannot read ", shown, ": HTTP status ", response->status());
  return response;
}

}  // namespace diptych
