#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "io/file.h"

namespace diptych {

// Bytes read once, in order.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Reads up to `count` bytes; 0 means the end. A source that failed throws instead of ending.
  virtual size_t read(char* out, size_t count) = 0;

  // Passes over up to `count` bytes without reading them, and returns how many. Most streams cannot.
  virtual uint64_t skip(uint64_t /*count*/) { return 0; }
};

// The file that `address` names, unless it names a command or a server.
std::optional<fs::path> local_path(const std::string& address);

// Opens a path, `file:`, `pipe:COMMAND`, `http://` or `https://`. A read that is waiting throws once `stop` is set.
std::unique_ptr<ByteStream> open_stream(const std::string& address, const std::stop_token& stop = {});

}  // namespace diptych
