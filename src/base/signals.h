#pragma once

// The signals that ask a job to stop: SIGTERM, SIGINT and SIGUSR1. All of this applies to the whole process.
namespace diptych {

// From now on such a signal ends the process with the status 128 + N, and a file-size limit is an error of the write.
void handle_stop_signals();

// From now on it is only noted, so that the job can agree to stop and save first. It still ends the process after
// `seconds` unless that is 0, and so does Ctrl-C if it is pressed again.
void defer_stop_signals(unsigned seconds = 0);

// The first that was noted, or 0.
int stop_signal();

}  // namespace diptych
