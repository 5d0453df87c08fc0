#include "io/s3.h"

#include "base/error.h"
#include "io/process.h"

namespace diptych {
namespace {

// The last line that is no report of progress says why.
void check_command(const CommandResult& result) {
  if (result.status == 0) return;
  std::string reason;
  for (const std::string_view line : split_lines(result.output)) {
    if (!trim(line).empty() && !line.starts_with("Completed ") && !line.starts_with("upload: "))
      reason = concat(": ", trim(line));
  }
  fail("aws exited with status ", result.status, reason);
}

}  // namespace

std::map<std::string, uint64_t> S3::list(const std::string& folder) const {
  const std::string output = in_context("cannot list " + folder, [&] {
    const CommandResult result = run_command({"aws", "s3", "ls", folder + "/"}, silent_seconds_);
    if (result.status != 1) check_command(result);  // 1: there is nothing.
    return result.output;
  });
  std::map<std::string, uint64_t> sizes;
  for (const std::string_view line : split_lines(output)) {
    std::istringstream words{std::string(line)};
    std::string date, time, name;
    uint64_t size = 0;
    if (words >> date >> time >> size && std::getline(words >> std::ws, name)) sizes[name] = size;
  }
  return sizes;
}

void S3::download(const std::string& address, File& file) const {
  in_context("cannot download " + address, [&] {
    Process process({"aws", "s3", "cp", "--only-show-errors", address, "-"}, Process::Link::kOutput, silent_seconds_);
    std::string buffer(1 << 20, '\0');
    while (const size_t got = process.read(buffer.data(), buffer.size())) file.write({buffer.data(), got});
    check_command({.status = process.wait()});
  });
}

std::unique_ptr<File> S3::download_to_memory(const std::string& address) const {
  std::unique_ptr<File> file = File::in_memory();
  download(address, *file);
  return file;
}

void S3::upload(const fs::path& local, const std::string& folder, const std::stop_token& stop) const {
  in_context("cannot upload to " + folder, [&] {
    check_command(run_command({"aws", "s3", "cp", "--recursive", fs::absolute(local), folder}, silent_seconds_, stop));
  });
}

void S3::move(const std::string& from, const std::string& to) const {
  in_context("cannot move " + from,
             [&] { check_command(run_command({"aws", "s3", "mv", from, to}, silent_seconds_)); });
}

}  // namespace diptych
