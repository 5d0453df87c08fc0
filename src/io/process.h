#pragma once

#include <sys/types.h>

#include <cmath>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace diptych {

// A child process, in a session of its own so that all that it starts can be ended. Dropping it ends the session, and
// so does the death of this process, unless the child has an input whose end tells it of that.
class Process {
 public:
  // What the child gets in place of its standard streams.
  enum class Link : uint8_t {
    kOutput,           // Its output is read here.
    kOutputAndErrors,  // Its errors too.
    kInputAndOutput,   // Its output is read and its input written here.
  };

  // The program is looked for on PATH. No shell is involved. A read fails after `silent_seconds` with no output.
  Process(std::vector<std::string> arguments, Link link, double silent_seconds = INFINITY);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Reads up to `count` bytes; 0 means the end. A read that is waiting throws once `stop` is set.
  size_t read(char* out, size_t count, const std::stop_token& stop = {}) const;

  // Writes as much as fits without waiting, and returns how much. Fails if the child has gone.
  size_t offer(std::string_view bytes) const;
  void close_input() const;

  // Its exit status as a shell gives it, with 128 + N for signal N. Empty while it runs.
  std::optional<int> status();
  int wait(const std::stop_token& stop = {});

 private:
  class Guard;
  void end();

  std::unique_ptr<Guard> guard_;
  std::string program_;
  double silent_seconds_;
  pid_t child_ = 0;
  int descriptor_ = -1;
  std::optional<int> status_;
};

struct CommandResult {
  int status;
  std::string output;  // With the errors.
};

CommandResult run_command(std::vector<std::string> arguments, double silent_seconds, const std::stop_token& stop = {});

}  // namespace diptych
