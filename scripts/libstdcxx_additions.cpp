// What GCC 14's code calls in libstdc++ that GCC 12's lacks. See bundle_wheel.py.
#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

// <iostream> refers to this function to say that it leaves setting up std::cout to the library.
namespace std {
void ios_base_library_init() {}
}  // namespace std
static const std::ios_base::Init kStreams;
