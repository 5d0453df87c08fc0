#include "base/error.h"

#include <system_error>

namespace diptych {

std::string& memory_advice() {
  static std::string advice = "Lower --batch-size.";
  return advice;
}

std::string describe(const std::exception& error) {
  const std::string_view message = error.what();
  const bool is_own = dynamic_cast<const Error*>(&error) != nullptr;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
      (!is_own && message.find("can't allocate memory") != message.npos))
    return "out of memory. " + memory_advice();
  if (const auto* system = dynamic_cast<const std::system_error*>(&error);
      system != nullptr && system->code() == std::errc::resource_unavailable_try_again)
    return concat(message, ": the system's limit on memory or on threads is reached (see ulimit -a)");
  // An accelerator's allocator starts with the device's name, and goes on with a page of figures.
  if (const size_t at = message.find(" out of memory"); !is_own && at < 8)
    return concat(message.substr(0, at), " out of memory. ", memory_advice());
  return std::string(trim(message.substr(0, message.find("\nException raised from"))));  // LibTorch's stack trace.
}

}  // namespace diptych
