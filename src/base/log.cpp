#include "base/log.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/secrets.h"

namespace diptych::log {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";
constexpr size_t kMaxEarlyBytes = 1 << 16;

struct Sinks {
  std::mutex mutex;
  std::ofstream file;
  std::string early_lines;  // Logged before the file was named.
  std::string status;
  std::atomic<int64_t> rank = 0;
  std::atomic<bool> is_quiet = false;

  void print(std::string_view text) const {
    const std::string output = concat(status.empty() ? "" : kEraseLine, text, status);
    std::fwrite(output.data(), 1, output.size(), stderr);
  }

  void record(const std::string& line) {
    if (file.is_open()) {
      file << line << std::flush;
    } else if (early_lines.size() < kMaxEarlyBytes) {
      early_lines += line;
    }
  }
};

Sinks& sinks() {
  static Sinks instance;
  return instance;
}

// Messages quote file names and captions, which must not break the line or drive the terminal.
std::string one_line(std::string_view message) {
  std::string line = without_secrets(message);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' && c != '\t'; }, ' ');
  return line;
}

std::string format_line(std::string_view level, std::string_view message) {
  return concat(timestamp("%Y-%m-%d,%H:%M:%S"), " | ", level, " | ", one_line(message), '\n');
}

}  // namespace

void set_rank(int64_t rank) { sinks().rank = rank; }

Quiet::Quiet() { sinks().is_quiet = true; }
Quiet::~Quiet() { sinks().is_quiet = false; }

void write(std::string_view level, std::string_view message) {
  if (sinks().rank == 0 && !sinks().is_quiet) write_on_any_rank(level, message);
}

void write_on_any_rank(std::string_view level, std::string_view message) {
  const int64_t rank = sinks().rank;
  const std::string line = format_line(level, concat(rank == 0 ? "" : concat("Rank ", rank, ": "), message));
  const std::scoped_lock lock(sinks().mutex);
  sinks().print(line);
  sinks().record(line);
}

void fatal(std::string_view message) {
  const std::scoped_lock lock(sinks().mutex);
  sinks().print(concat("error: ", one_line(message), '\n'));
  sinks().record(format_line("ERROR", message));
}

void copy_to(const std::filesystem::path& path) {
  const std::scoped_lock lock(sinks().mutex);
  sinks().file = std::ofstream(path, std::ios::app);
  if (!sinks().file) fail_system("cannot write ", path.string());
  sinks().record(std::exchange(sinks().early_lines, {}));
}

void set_status(std::string text) {
  if (sinks().rank != 0) return;
  const std::scoped_lock lock(sinks().mutex);
  const std::string output = concat(kEraseLine, text);
  std::fwrite(output.data(), 1, output.size(), stderr);
  sinks().status = std::move(text);
}

std::string timestamp(const char* format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &local)};
}

}  // namespace diptych::log
