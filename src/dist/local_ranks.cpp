#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/patience.h"
#include "base/signals.h"
#include "dist/network.h"
#include "dist/placement.h"

namespace diptych {
namespace {

constexpr double kLeastSecondsToSave = 600;

struct Child {
  int64_t rank;
  bool is_frozen = false;
};

class Supervisor {
 public:
  Supervisor(std::map<pid_t, Child> children, double stall_seconds)
      : children_(std::move(children)), patience_(std::max(stall_seconds, kLeastSecondsToSave)) {}

  // After one has failed, the others get their time to save and to say why.
  int run(const sigset_t& signals) {
    const timespec nap{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds(Patience::kNap).count()};
    while (!children_.empty()) {
      const int signal = sigtimedwait(&signals, nullptr, &nap);
      if (signal > 0 && signal != SIGCHLD) send(signal_ = signal);
      reap();
      const auto is_frozen = [](const auto& child) { return child.second.is_frozen; };
      if (status() != 0 && (patience_.runs_out() || std::ranges::all_of(children_, is_frozen))) send(SIGKILL);
    }
    // Ranks that are still starting go one by one, and the last then find the others dead.
    return signal_ != 0 && statuses_.contains(128 + signal_) ? 128 + signal_ : status();
  }

 private:
  // A failure counts for more than a stop by a signal.
  int status() const { return statuses_.empty() ? 0 : *statuses_.begin(); }

  void send(int signal) {
    for (const auto& [pid, child] : children_) kill(pid, signal);
    has_killed_ |= signal == SIGKILL;
  }

  void reap() {
    int raw = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &raw, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      const auto child = children_.find(pid);
      if (child == children_.end()) continue;
      child->second.is_frozen = WIFSTOPPED(raw);
      if (!WIFEXITED(raw) && !WIFSIGNALED(raw)) continue;
      if (WIFSIGNALED(raw) && !has_killed_) {
        log::fatal(concat("rank ", child->second.rank, " was killed by signal ", WTERMSIG(raw)));
      }
      if (raw != 0) statuses_.insert(WIFEXITED(raw) ? WEXITSTATUS(raw) : 1);
      children_.erase(child);
    }
  }

  std::map<pid_t, Child> children_;
  Patience patience_;
  std::set<int> statuses_;  // Other than 0.
  int signal_ = 0;
  bool has_killed_ = false;
};

// A child would wait for threads that it does not have, and Python's imports may have started some. The function is
// looked up because the OpenMP library that comes with a PyTorch wheel may be older than it.
void end_openmp_threads() {
  constexpr int kHard = 2;  // omp_pause_hard
  if (void* pause = dlsym(RTLD_DEFAULT, "omp_pause_resource_all")) reinterpret_cast<int (*)(int)>(pause)(kHard);
}

}  // namespace

Placement fork_ranks(Placement outer, const LaunchOptions& options) {
  end_openmp_threads();
  if (outer.ranks == 1) {
    outer.local_rank = 0;
    outer.host = "127.0.0.1";
    const Listener listener = listen_on(outer.host, 0);
    outer.port = listener.port;
    outer.listener = listener.descriptor;
  }
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int signal : kStopSignals) sigaddset(&signals, signal);
  sigaddset(&signals, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &signals, &before);

  const pid_t parent = getpid();
  std::map<pid_t, Child> children;
  for (int64_t i = 0; i < options.nproc; ++i) {
    const int64_t rank = outer.rank * options.nproc + i;
    const pid_t child = fork();
    if (child < 0) fail_system("cannot start rank ", rank);
    if (child == 0) {
      // Left alone, they would train on and keep the run's folder locked.
      if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
      pthread_sigmask(SIG_SETMASK, &before, nullptr);
      outer.rank = rank;
      outer.ranks *= options.nproc;
      if (outer.local_rank) outer.local_rank = *outer.local_rank * options.nproc + i;
      return outer;
    }
    children[child] = {rank};
    if (outer.listener) close(*outer.listener);
    outer.listener.reset();
  }
  throw Exit(Supervisor(std::move(children), options.stall_seconds).run(signals));
}

}  // namespace diptych
