#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace diptych {

Json parse_json(std::string_view text) {
  static constexpr int kMaxDepth = 64;
  try {
    return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kMaxDepth) fail("the JSON is nested more than ", kMaxDepth, " levels deep");
      return true;
    });
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    fail("not valid JSON: ", message.substr(message.find("] ") + 2));
  }
}

}  // namespace diptych
