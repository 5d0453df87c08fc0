#include "http/message.h"

#include <nlohmann/json.hpp>

namespace diptych::http {

Response Refusal::response() const {
  constexpr size_t kLongestMessage = 400;  // It may quote the request.
  const char* type = status_ == 401   ? "authentication_error"
                     : status_ == 429 ? "rate_limit_error"
                     : status_ >= 500 ? "server_error"
                                      : "invalid_request_error";
  Response answer = json_response({{"error",
                                    {{"message", std::string_view(what()).substr(0, kLongestMessage)},
                                     {"type", type},
                                     {"param", field_.empty() ? Json() : Json(field_)},
                                     {"code", status_ == 401 ? Json("invalid_api_key") : Json()}}}});
  answer.status = status_;
  if (status_ == 401) answer.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status_ == 429) answer.headers.emplace_back("Retry-After", "1");
  return answer;
}

Response json_response(const Json& body) { return {.body = as_line(body)}; }

}  // namespace diptych::http
