#include "base/error.h"

namespace diptych {

std::string describe(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory. Lower --batch-size.";
  const std::string_view message = error.what();
  return std::string(trim(message.substr(0, message.find("\nException raised from"))));  // LibTorch's stack trace.
}

}  // namespace diptych
