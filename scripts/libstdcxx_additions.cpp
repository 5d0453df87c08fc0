// What GCC 14's code calls in libstdc++ that GCC 12's lacks. See bundle_wheel.py.
#include <cxxabi.h>

#include <exception>
#include <string>

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
