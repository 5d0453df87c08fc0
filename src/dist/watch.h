#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <string>
#include <thread>

#include "base/error.h"

namespace c10d {
class Store;
}

namespace diptych {

// The ranks can no longer work together. The message names the one that is to blame.
class LostRank : public Error {
 public:
  using Error::Error;
};

// Finds out which rank has died or stalled, which the errors of collectives do not say. A thread on each rank sleeps on
// the store until any rank raises the alarm, and then answers a roll call: whoever is silent is dead or frozen, and
// whoever is not waiting for the others is the one they wait for. The calling thread never touches the store, which
// may itself be what is frozen.
class Watch {
 public:
  enum class Trouble : char { kNone = 'n', kOwnError = 'e', kBrokenLink = 'b', kTimeout = 't' };

  // The stores are two connections. `hosts` has each rank's machine.
  Watch(c10::intrusive_ptr<c10d::Store> listening, c10::intrusive_ptr<c10d::Store> speaking, int64_t rank,
        std::vector<std::string> hosts);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  void set_waiting(bool waiting);

  // Throws LostRank if an alarm has been raised and judged.
  void check() const;

  // Tells every rank, and returns what they all conclude.
  std::string raise(Trouble trouble, const std::string& message);

  // A thread that waits in an accelerator's driver cannot be told of a verdict. From now on, one that nobody has asked
  // for within some seconds ends the process, though not while a result of `put_off_exit` is held.
  void exit_if_unheeded();
  std::shared_ptr<void> put_off_exit() const;

  // Once every rank is done.
  void close();

 private:
  struct State;
  std::string await_verdict();

  std::shared_ptr<State> state_;  // Shared with threads that may never return.
  std::thread listener_;
};

}  // namespace diptych
