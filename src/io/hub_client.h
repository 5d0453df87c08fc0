#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "io/file.h"
#include "io/http.h"

// Requests to the Hugging Face Hub, with huggingface_hub's settings and its patience.
namespace diptych::hub {

// Each is from the environment, under the names that huggingface_hub reads.
std::string endpoint();
fs::path cache_folder();
std::string offline_variable();  // The one that turns the Hub off; empty if none does.

// The Hub has answered that it is overloaded or has failed.
class Busy : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

// Adds the token if the request goes to the Hub itself. After a status of 408, 429 or 5xx it waits, as long as the
// server asks or else 1 to 8 seconds, and tries again. The last such status throws Busy.
constexpr int kRetries = 5;
std::unique_ptr<HttpResponse> send(HttpRequest request, int retries = kRetries);

// Writes `url` to `blob`, whole or not at all. It goes on from what any earlier attempt has left beside that.
void download(const std::string& url, uint64_t size, const fs::path& blob);

}  // namespace diptych::hub
