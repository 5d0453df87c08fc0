#include "base/signals.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <initializer_list>

#include "base/error.h"

namespace diptych {
namespace {

// A launcher passes on the Ctrl-C that the terminal has already sent, so a repeat this soon is the same one.
constexpr time_t kEchoSeconds = 2;

std::atomic<bool> deferred = false;
std::atomic<unsigned> deferred_seconds = 0;
std::atomic<int> noted = 0;
std::atomic<time_t> noted_at = 0;

void on_stop(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const bool insists = signal == SIGINT && noted != 0 && now.tv_sec - noted_at >= kEchoSeconds;
  if (!deferred || insists) _exit(128 + signal);
  if (noted != 0) return;
  noted_at = now.tv_sec;
  noted = signal;
  alarm(deferred_seconds);
}

void on_alarm(int /*signal*/) {
  if (noted != 0 && deferred_seconds != 0) _exit(128 + noted);
}

void install(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// The next file to be opened would take a closed stream's number, and with it the log. Standard output is opened for
// reading, so that a result with nowhere to go is still an error. A stream that does not block would lose what a slow
// reader has no room for.
void mend_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    const int flags = fcntl(stream, F_GETFL);
    if (flags >= 0 && (flags & O_NONBLOCK) != 0) fcntl(stream, F_SETFL, flags & ~O_NONBLOCK);
    if (flags < 0 && open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY) < 0)
      fail_system("cannot open /dev/null");
  }
}

}  // namespace

void set_up_process() {
  mend_standard_streams();
  install(SIGCHLD, SIG_DFL);  // While it is ignored, the kernel throws exit statuses away.
  for (const int signal : {SIGPIPE, SIGXFSZ})
    install(signal, [](int /*signal*/) {});  // Children would inherit SIG_IGN.
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

bool is_output_abandoned() {
  pollfd output{.fd = STDOUT_FILENO, .events = 0, .revents = 0};
  return poll(&output, 1, 0) > 0 && (output.revents & POLLERR) != 0;
}

void handle_stop_signals() {
  for (const int signal : kStopSignals) {
    if (signal != SIGHUP || !is_ignored(signal)) install(signal, on_stop);
  }
  install(SIGALRM, on_alarm);
}

void defer_stop_signals(unsigned seconds) {
  deferred_seconds = seconds;
  deferred = true;
}

int stop_signal() { return noted; }

}  // namespace diptych
