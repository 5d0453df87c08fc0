#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "bench/expander.h"
#include "io/file.h"

namespace diptych::bench {

// A command and all that it starts: its process group, and descendants that have left the group, as the ranks of
// mpirun and torchrun do. Dropping it ends them all.
class ProcessTree {
 public:
  // The program is looked for on the PATH of `environment`. Its input is empty.
  ProcessTree(Words words, const Variables& environment, const fs::path& folder);
  ~ProcessTree();
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;

  // What has come on its output and on its errors. With `wait`, it naps until there is some.
  std::array<std::string, 2> read(bool wait);

  // The command's exit status as a shell gives it. Empty while it runs.
  std::optional<int> status() const;

  // To the group, and to the others that are known. It is quick, so it can end a timed span.
  void send(int signal) const;

  // Finds every process, and stops it until SIGCONT.
  void freeze();

  // Gives a launcher a moment to end the ranks that it has on other machines.
  void ask_to_end();

  // In bytes: the most that one of the processes that `freeze` found has held.
  double peak_memory() const;

 private:
  // Returns whether any is new.
  bool find_members();

  pid_t root_ = 0;
  std::array<int, 2> pipes_{-1, -1};
  std::map<pid_t, std::string> members_;  // With the time of each one's start, since ids are used again.
};

}  // namespace diptych::bench
