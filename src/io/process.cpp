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

using Ends = std::array<int, 2>;

// The child's standard streams. -1 is /dev/null.
using Streams = std::array<int, 3>;

// In a session of its own, and with no blocked or ignored signal. Returns an errno value.
int spawn(std::vector<std::string> arguments, const Streams& streams, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    if (streams[stream] < 0) {
      posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    } else if (streams[stream] != stream) {
      posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
    }
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  std::vector<char*> words(arguments.size() + 1, nullptr);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  const int error = posix_spawnp(&child, arguments.at(0).c_str(), &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Takes over both `ends`: the second goes to the child, and the first is returned.
int spawn_linked(std::vector<std::string> arguments, const Ends& ends, const Streams& streams, pid_t& child) {
  const std::string program = arguments.at(0);
  const int error = spawn(std::move(arguments), streams, child);
  close(ends[1]);
  if (error == 0) return ends[0];
  close(ends[0]);
  fail("cannot start ", program, ": ", std::generic_category().message(error));
}

void reap(pid_t child) { TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0)); }

void check_not_cancelled(const std::stop_token& stop) {
  if (stop.stop_requested()) fail("reading was cancelled");
}

}  // namespace

// A shell that kills a session when its input ends. Only this process holds the other end of that pipe, so the session
// goes with it however it ends, even by SIGKILL. pkill finds what has left the first group, as `timeout` does. Slurm
// sends a job's stop signals to the guard too.
class Process::Guard {
 public:
  explicit Guard(pid_t session) {
    Ends ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("cannot make a pipe");
    const char* script = "trap '' HUP INT TERM USR1; read line; kill -s KILL -- -$0; pkill -KILL -s $0";
    lifeline_ =
        spawn_linked({"/bin/sh", "-c", script, std::to_string(session)}, {ends[1], ends[0]}, {ends[0], -1, -1}, shell_);
  }

  ~Guard() {
    close(lifeline_);
    reap(shell_);
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  // It then leaves the session alone.
  void dismiss() const { kill(shell_, SIGKILL); }

 private:
  pid_t shell_ = 0;
  int lifeline_ = -1;
};

Process::Process(std::vector<std::string> arguments, Link link, double silent_seconds)
    : program_(arguments.at(0)), silent_seconds_(silent_seconds) {
  const bool has_input = link == Link::kInputAndOutput;
  Ends ends{};
  // Only a socket can be written to without waiting or SIGPIPE; but only a pipe can be opened as /dev/stdout.
  const int made =
      has_input ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) : pipe2(ends.data(), O_CLOEXEC);
  if (made != 0) fail_system("cannot start ", program_);
  const Streams streams{has_input ? ends[1] : -1, ends[1], link == Link::kOutputAndErrors ? ends[1] : STDERR_FILENO};
  descriptor_ = spawn_linked(std::move(arguments), ends, streams, child_);
  try {
    if (!has_input) guard_ = std::make_unique<Guard>(child_);
  } catch (const Error&) {
    end();
    throw;
  }
}

Process::~Process() { end(); }

// The child is reaped last, so that its session's id cannot have gone to a stranger.
void Process::end() {
  if (!status_) {
    kill(-child_, SIGKILL);
    guard_.reset();
    reap(child_);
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
  if (status_) return status_;
  siginfo_t ended{};
  const int error = waitid(P_PID, child_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 ? 0 : errno;
  if (error == 0 && ended.si_pid == 0) return std::nullopt;
  if (guard_) guard_->dismiss();
  status_ = ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
  if (error != 0) fail("cannot learn whether ", program_, " succeeded: ", std::generic_category().message(error));
  if (guard_) kill(-child_, SIGKILL);  // What it has left in the background.
  reap(child_);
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
