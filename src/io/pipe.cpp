#include "io/pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/stopwatch.h"

namespace diptych {
namespace {

// Starts `command` in a process group of its own, so that a whole pipeline can be ended. Returns an errno value.
int spawn_shell(std::string command, int output, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> arguments{shell.data(), flag.data(), command.data(), nullptr};
  const int error = posix_spawn(&child, shell.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

class PipeStream : public ByteStream {
 public:
  PipeStream(const std::string& command, std::stop_token stop) : stop_(std::move(stop)) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("cannot start the command");
    const int error = spawn_shell(command, ends[1], child_);
    close(ends[1]);
    if (error != 0) {
      close(ends[0]);
      fail("cannot start the command: ", std::generic_category().message(error));
    }
    output_ = ends[0];
  }

  ~PipeStream() override {
    if (child_ != 0) {
      kill(-child_, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
    }
    close(output_);
  }

  PipeStream(const PipeStream&) = delete;
  PipeStream& operator=(const PipeStream&) = delete;

  size_t read(char* out, size_t count) override {
    pollfd waiting{.fd = output_, .events = POLLIN, .revents = 0};
    wait_until([&] { return poll(&waiting, 1, 100) > 0; });
    const ssize_t got = TEMP_FAILURE_RETRY(::read(output_, out, count));
    if (got < 0) fail_system("cannot read the command's output");
    if (got == 0 && child_ != 0) check_exit_status();
    return got;
  }

 private:
  template <class Ready>
  void wait_until(const Ready& ready) const {
    const Stopwatch waited;
    while (!ready()) {
      if (stop_.stop_requested()) fail("reading was cancelled");
      if (waited.seconds() > kStallSeconds) fail("the command sent nothing for ", kStallSeconds, " seconds");
    }
  }

  void check_exit_status() {
    int status = 0;
    wait_until([&] { return waitpid(child_, &status, WNOHANG) != 0 || poll(nullptr, 0, 1) > 0; });
    child_ = 0;
    if (WIFSIGNALED(status)) fail("the command was ended by signal ", WTERMSIG(status));
    // 128 + SIGPIPE: one stage of the command's own pipeline had read all that it wanted.
    const int code = WEXITSTATUS(status);
    if (code != 0 && code != 128 + SIGPIPE) fail("the command exited with status ", code);
  }

  std::stop_token stop_;
  pid_t child_ = 0;
  int output_ = -1;
};

}  // namespace

std::unique_ptr<ByteStream> open_pipe(const std::string& command, const std::stop_token& stop) {
  return std::make_unique<PipeStream>(command, stop);
}

}  // namespace diptych
