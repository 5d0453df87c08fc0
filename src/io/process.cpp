#include "io/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/patience.h"

namespace diptych {
namespace {

// Returns an errno value.
int spawn(std::vector<std::string>& arguments, Process::Link link, int end, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (link == Process::Link::kInputAndOutput) {
    posix_spawn_file_actions_adddup2(&actions, end, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawn_file_actions_adddup2(&actions, end, STDOUT_FILENO);
  if (link == Process::Link::kOutputAndErrors) posix_spawn_file_actions_adddup2(&actions, end, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> words(arguments.size() + 1, nullptr);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  const int error = posix_spawnp(&child, arguments.at(0).c_str(), &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

void check_not_cancelled(const std::stop_token& stop) {
  if (stop.stop_requested()) fail("reading was cancelled");
}

}  // namespace

Process::Process(std::vector<std::string> arguments, Link link, double silent_seconds)
    : program_(arguments.at(0)), silent_seconds_(silent_seconds) {
  std::array<int, 2> ends{};
  // A socket can be written to without risking SIGPIPE; but only a pipe can be opened as /dev/stdout.
  const int made = link == Link::kInputAndOutput ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data())
                                                 : pipe2(ends.data(), O_CLOEXEC);
  if (made != 0) fail_system("cannot start ", program_);
  const int error = spawn(arguments, link, ends[1], child_);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail("cannot start ", program_, ": ", std::generic_category().message(error));
  }
  descriptor_ = ends[0];
}

Process::~Process() {
  if (!status_) {
    kill(-child_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
  }
  close(descriptor_);
}

size_t Process::read(char* out, size_t count, const std::stop_token& stop) const {
  pollfd waiting{.fd = descriptor_, .events = POLLIN, .revents = 0};
  for (Patience patience(silent_seconds_); check_not_cancelled(stop), poll(&waiting, 1, Patience::kNap.count()) <= 0;) {
    if (patience.runs_out()) fail(program_, " has been silent for ", silent_seconds_, " seconds");
  }
  const ssize_t got = TEMP_FAILURE_RETRY(::read(descriptor_, out, count));
  if (got < 0) fail_system("cannot read the command's output");
  return got;
}

size_t Process::offer(std::string_view bytes) const {
  const ssize_t sent = TEMP_FAILURE_RETRY(send(descriptor_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  if (sent < 0 && errno != EAGAIN) fail_system("cannot write to the command");
  return std::max<ssize_t>(sent, 0);
}

void Process::close_input() const { shutdown(descriptor_, SHUT_WR); }

std::optional<int> Process::status() {
  if (int raw = 0; !status_ && waitpid(child_, &raw, WNOHANG) != 0) {
    status_ = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
  }
  return status_;
}

int Process::wait(const std::stop_token& stop) {
  while (true) {
    if (const std::optional<int> ended = status()) return *ended;
    check_not_cancelled(stop);
    poll(nullptr, 0, 1);
  }
}

CommandResult run_command(std::vector<std::string> arguments, double silent_seconds, const std::stop_token& stop) {
  Process process(std::move(arguments), Process::Link::kOutputAndErrors, silent_seconds);
  std::string output;
  std::array<char, 4096> buffer{};
  while (const size_t got = process.read(buffer.data(), buffer.size(), stop)) output.append(buffer.data(), got);
  return {process.wait(stop), std::move(output)};
}

}  // namespace diptych
