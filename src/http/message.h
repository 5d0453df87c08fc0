#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace diptych::http {

struct Request {
  std::string method;  // HEAD comes as GET.
  std::string path;    // Without its query.
  std::optional<std::string> host, origin, authorization;
  std::string body;
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

// Ends a request with that status.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message, std::string field = {})
      : Error(message), status_(status), field_(std::move(field)) {}

  // In the shape of OpenAI's errors.
  Response response() const;

 private:
  int status_;
  std::string field_;  // Of the request, if one is at fault.
};

// Strings need not be UTF-8.
Response json_response(const Json& body);

}  // namespace diptych::http
