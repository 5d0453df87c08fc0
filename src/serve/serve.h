#pragma once

#include "api/inference.h"

namespace diptych::serve {

struct ServeOptions {
  InferenceOptions inference;
  Strings images;  // The sources to search. May be empty.
  TableOptions table;
  std::string host = "127.0.0.1";
  int64_t port = 8000;
  std::string api_key;
};

// Until a stop signal.
void run(const ServeOptions& options);

}  // namespace diptych::serve
