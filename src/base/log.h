#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/strings.h"

// Log lines in open_clip's format, `2026-01-31,12:00:00 | INFO | message`, on stderr and in an optional file.
namespace diptych::log {

void write(std::string_view level, std::string_view message);
void write_on_any_rank(std::string_view level, std::string_view message);

template <class... Parts>
void info(const Parts&... parts) {
  write("INFO", concat(parts...));
}

template <class... Parts>
void warning(const Parts&... parts) {
  write("WARNING", concat(parts...));
}

// Of several ranks, only rank 0 logs the lines above. This is for what no other rank knows.
template <class... Parts>
void own_warning(const Parts&... parts) {
  write_on_any_rank("WARNING", concat(parts...));
}

void set_rank(int64_t rank);

// While there is one, `info` and `warning` write nothing. It is for work that will be done again.
struct Quiet {
  Quiet();
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
};

// Writes `error: message` on stderr, as one line, and logs it in the file.
void fatal(std::string_view message);

// From now on, lines are appended to `path` too, after the first few that came before.
void copy_to(const std::filesystem::path& path);

// Keeps `text` below the log lines on a terminal. Empty text removes it.
void set_status(std::string text);

// The local time in a `strftime` format.
std::string timestamp(const char* format);

}  // namespace diptych::log
