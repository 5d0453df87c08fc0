#include "bench/process_tree.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/patience.h"

namespace diptych::bench {
namespace {

constexpr double kSecondsToEnd = 3;
constexpr size_t kPipeBytes = 1 << 16;  // So that one read empties a pipe.

class Pipe {
 public:
  Pipe() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) fail_system("cannot make a pipe");
  }
  ~Pipe() {
    for (const int end : ends_) {
      if (end >= 0) close(end);
    }
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  int writing_end() const { return ends_[1]; }

  int keep_only_reading_end() {
    close(std::exchange(ends_[1], -1));
    return std::exchange(ends_[0], -1);
  }

 private:
  std::array<int, 2> ends_{};
};

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers(words.size() + 1, nullptr);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

// In the forked child. Returns only if it has failed.
void become(char** arguments, char** variables, const char* folder, const Pipe& output, const Pipe& errors) {
  if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || chdir(folder) != 0) return;
  if (dup2(output.writing_end(), STDOUT_FILENO) < 0 || dup2(errors.writing_end(), STDERR_FILENO) < 0) return;
  if (dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0) return;
  environ = variables;
  execvp(arguments[0], arguments);
}

// Empty if the process has gone.
std::string proc_file(int64_t pid, const char* name) {
  return concat(std::ifstream(concat("/proc/", pid, '/', name)).rdbuf());
}

struct Kin {
  pid_t pid;
  int64_t parent;
  int64_t group;
  std::string start;
};

std::vector<Kin> all_processes() {
  std::vector<Kin> all;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const std::optional<int64_t> pid = parse_int(entry.path().filename().string());
    if (!pid) continue;
    const std::string stat = proc_file(*pid, "stat");  // "pid (name) state parent group ...": see proc(5).
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
    if (fields.size() <= 20) continue;
    all.push_back({static_cast<pid_t>(*pid), parse_int(fields[2]).value_or(0), parse_int(fields[3]).value_or(0),
                   std::string(fields[20])});
  }
  return all;
}

}  // namespace

ProcessTree::ProcessTree(Words words, const Variables& environment, const fs::path& folder) {
  if (!fs::is_directory(folder)) fail("its location, ", folder.string(), ", is not a folder");
  Words assignments;
  for (const auto& [name, value] : environment) assignments.push_back(concat(name, '=', value));
  std::vector<char*> arguments = pointers_to(words);
  std::vector<char*> variables = pointers_to(assignments);
  Pipe output;
  Pipe errors;
  Pipe failure;  // Closed by exec, or else given the errno.
  root_ = fork();
  if (root_ < 0) fail_system("cannot start ", words[0]);
  if (root_ == 0) {
    become(arguments.data(), variables.data(), folder.c_str(), output, errors);
    const int code = errno;
    _exit(write(failure.writing_end(), &code, sizeof code) < 0 ? 126 : 127);
  }
  int code = 0;
  const int verdict = failure.keep_only_reading_end();
  const bool has_failed = TEMP_FAILURE_RETRY(::read(verdict, &code, sizeof code)) > 0;
  close(verdict);
  if (has_failed) {
    TEMP_FAILURE_RETRY(waitpid(root_, nullptr, 0));
    fail("cannot start ", words[0], ": ", std::generic_category().message(code));
  }
  pipes_ = {output.keep_only_reading_end(), errors.keep_only_reading_end()};
}

ProcessTree::~ProcessTree() {
  try {
    freeze();  // So that none starts another meanwhile.
  } catch (const std::exception&) {
    members_.clear();  // Without /proc, there is only the group.
  }
  send(SIGKILL);
  kill(root_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(root_, nullptr, 0));
  for (const int pipe : pipes_) {
    if (pipe >= 0) close(pipe);
  }
}

std::array<std::string, 2> ProcessTree::read(bool wait) {
  std::array<pollfd, 2> waiting{{{.fd = pipes_[0], .events = POLLIN}, {.fd = pipes_[1], .events = POLLIN}}};
  const bool is_ending = pipes_[0] < 0 && pipes_[1] < 0;  // The exit must then be seen soon, since it is timed.
  const int nap = is_ending ? 1 : Patience::kNap.count();
  std::array<std::string, 2> bytes;
  if (poll(waiting.data(), waiting.size(), wait ? nap : 0) <= 0) return bytes;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (waiting[i].revents == 0) continue;
    bytes[i].resize(kPipeBytes);
    const ssize_t got = TEMP_FAILURE_RETRY(::read(pipes_[i], bytes[i].data(), kPipeBytes));
    if (got < 0) fail_system("cannot read the command's output");
    if (got == 0) close(std::exchange(pipes_[i], -1));
    bytes[i].resize(got);
  }
  return bytes;
}

// It is not reaped until the end, so that the group's id cannot go to a stranger.
std::optional<int> ProcessTree::status() const {
  siginfo_t info{};
  if (waitid(P_PID, root_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) fail_system("cannot wait for the command");
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

void ProcessTree::send(int signal) const {
  kill(-root_, signal);
  for (const auto& [pid, start] : members_) {
    if (getpgid(pid) != root_) kill(pid, signal);
  }
}

bool ProcessTree::find_members() {
  const std::vector<Kin> all = all_processes();
  const std::map<pid_t, std::string> before = std::exchange(members_, {});
  bool any_is_new = false;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Kin& kin : all) {
      const bool is_known = before.contains(kin.pid) && before.at(kin.pid) == kin.start;
      if (!is_known && kin.pid != root_ && kin.group != root_ && !members_.contains(kin.parent)) continue;
      has_grown |= members_.emplace(kin.pid, kin.start).second;
      any_is_new |= !is_known;
    }
  }
  return any_is_new;
}

void ProcessTree::freeze() {
  for (bool any_is_new = true; any_is_new; send(SIGSTOP)) any_is_new = find_members();
}

void ProcessTree::ask_to_end() {
  freeze();
  send(SIGTERM);
  send(SIGCONT);
  for (Patience patience(kSecondsToEnd); !status() && !patience.runs_out();) poll(nullptr, 0, Patience::kNap.count());
}

double ProcessTree::peak_memory() const {
  static constexpr std::string_view kField = "VmHWM:";
  double most = 0;
  for (const auto& [pid, start] : members_) {
    const std::string status = proc_file(pid, "status");
    const size_t at = status.find(kField);
    if (at != std::string::npos) most = std::max(most, 1024 * std::strtod(&status[at + kField.size()], nullptr));
  }
  return most;
}

}  // namespace diptych::bench
