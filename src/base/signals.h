#pragma once

#include <array>
#include <csignal>

// All of this applies to the whole process, so only the program calls it. The library leaves its host's alone.
namespace diptych {

// The signals that ask a job to stop.
inline constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGUSR1, SIGHUP};

// Undoes what a parent may have left behind: closed or non-blocking standard streams, blocked signals and an ignored
// SIGCHLD. From now on a broken pipe and a file-size limit are errors of the write.
void set_up_process();

// Whether the reader of standard output has gone, as `head` does once it has enough.
bool is_output_abandoned();

// From now on a stop signal ends the process with the status 128 + N. Under nohup, SIGHUP stays ignored.
void handle_stop_signals();

// From now on it is only noted, so that the job can agree to stop and save first. It still ends the process after
// `seconds` unless that is 0, and so does Ctrl-C if it is pressed again.
void defer_stop_signals(unsigned seconds = 0);

// The first that was noted, or 0.
int stop_signal();

}  // namespace diptych
