// libFuzzer's entry points. The variable FUZZ names the parser. Without it, the program writes each parser's seeds into
// corpus/NAME and prints the names.
#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "fuzz/parsers.h"
#include "io/file.h"

namespace {

using namespace diptych;

const testing::Parser* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const auto found = std::ranges::find(testing::parsers(), environment("FUZZ"), &testing::Parser::name);
  if (found != testing::parsers().end()) {
    chosen = &*found;
    return 0;
  }
  for (const testing::Parser& parser : testing::parsers()) {
    make_directories("corpus/" + parser.name);
    for (size_t i = 0; i < parser.seeds.size(); ++i)
      write_file_atomically(concat("corpus/", parser.name, "/seed-", i), parser.seeds[i]);
    std::cout << parser.name << '\n';
  }
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  chosen->check({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const Error&) {
  return 0;
}
