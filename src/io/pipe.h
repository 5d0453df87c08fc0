#pragma once

#include "io/stream.h"

namespace diptych {

// The standard output of a shell command. Reaching the end fails if the command did; dropping the stream ends it.
std::unique_ptr<ByteStream> open_pipe(const std::string& command, const std::stop_token& stop);

}  // namespace diptych
