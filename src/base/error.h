#pragma once

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "base/strings.h"

namespace diptych {

// A failure that the user can act on. Its message is one line: what, where, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request itself is wrong, whatever the files hold. The program exits with 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// An input is over a stated limit.
class TooLarge : public Error {
 public:
  using Error::Error;
};

// The program is to end with this status. The reason has been logged.
class Exit : public std::exception {
 public:
  explicit Exit(int status) : status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// The one line that tells a user of `error`.
std::string describe(const std::exception& error);

// What `describe` says after running out of memory. A command may set it as it starts.
std::string& memory_advice();

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
[[noreturn]] void fail_usage(const Parts&... parts) {
  throw UsageError(concat(parts...));
}

// Fails with the reason that `errno` holds.
template <class... Parts>
[[noreturn]] void fail_system(const Parts&... parts) {
  const int code = errno;
  fail(parts..., ": ", std::generic_category().message(code));
}

// Runs `work`, and puts `place` before the message of anything that it throws.
template <class Work>
auto in_context(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    fail(place, ": ", error.what());
  }
}

}  // namespace diptych
