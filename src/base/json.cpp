#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace diptych {

namespace {

constexpr int kMaxDepth = 64;

template <class Document>
Document parse(std::string_view text, std::string_view without) try {
  return Document::parse(text, [without](int depth, auto event, Document& value) {
    if (depth > kMaxDepth) fail("the JSON is nested more than ", kMaxDepth, " levels deep");
    return without.empty() || depth != 2 || event != Document::parse_event_t::key || value != without;
  });
} catch (const Json::exception& error) {
  const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
  fail("not valid JSON: ", message.substr(message.find("] ") + 2));
}

}  // namespace

Json parse_json(std::string_view text) { return parse<Json>(text, ""); }

UnorderedJson parse_large_json(std::string_view text, std::string_view without) {
  return parse<UnorderedJson>(text, without);
}

}  // namespace diptych
