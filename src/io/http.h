#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "io/stream.h"

namespace diptych {

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  // "Name: value". Authorization is not sent on to another host.
  bool head_only = false;            // A HEAD request does not follow redirects.
};

// As one part of a URL's path.
std::string url_encoded(std::string_view text);

// The server could not be reached, or the transfer broke off.
class NetworkError : public Error {
 public:
  using Error::Error;
};

// A response whose body is read as it arrives. Uses the system's proxy variables and certificate authorities.
class HttpResponse : public ByteStream {
 public:
  // Returns once the headers are in.
  explicit HttpResponse(const HttpRequest& request, const std::stop_token& stop = {});
  ~HttpResponse() override;
  HttpResponse(const HttpResponse&) = delete;
  HttpResponse& operator=(const HttpResponse&) = delete;

  int status() const;
  std::string header(const char* name) const;  // Empty if absent.
  std::string redirect_url() const;            // Empty if there is no redirect left to follow.
  size_t read(char* out, size_t count) override;

 private:
  struct Transfer;
  std::unique_ptr<Transfer> transfer_;
};

}  // namespace diptych
