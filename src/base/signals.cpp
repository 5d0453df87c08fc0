#include "base/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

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

}  // namespace

void handle_stop_signals() {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) install(signal, on_stop);
  install(SIGALRM, on_alarm);
  install(SIGXFSZ, [](int /*signal*/) {});  // Children would inherit SIG_IGN.
}

void defer_stop_signals(unsigned seconds) {
  deferred_seconds = seconds;
  deferred = true;
}

int stop_signal() { return noted; }

}  // namespace diptych
