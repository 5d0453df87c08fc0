#include "base/json.h"

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"

namespace diptych {
namespace {

constexpr size_t kMaxDepth = 64;

// An object or an array that is still being read.
template <class Document>
struct Container {
  std::vector<std::string> keys;
  std::vector<Document> values;
};

// Of a repeated key, the first place and the last value count, as in Python.
Json object_of(Container<Json> read) {
  Json::object_t members;
  members.reserve(read.keys.size());
  std::map<std::string_view, Json*> places;
  for (size_t i = 0; i < read.keys.size(); ++i) {
    Json*& place = places[read.keys[i]];
    if (place == nullptr) place = &members.emplace_back(read.keys[i], nullptr).second;
    *place = std::move(read.values[i]);
  }
  return members;
}

UnorderedJson object_of(Container<UnorderedJson> read) {
  UnorderedJson::object_t members;
  for (size_t i = 0; i < read.keys.size(); ++i) members[std::move(read.keys[i])] = std::move(read.values[i]);
  return members;
}

// Takes the parser's events. The library's own builders need quadratic time to keep keys in order, and to limit depth.
template <class Document>
class Builder {
 public:
  explicit Builder(size_t most_values) : most_values_(most_values) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Document::binary_t& value) { return add(std::move(value)); }

  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(close().values); }
  bool start_object(size_t /*size*/) { return open(); }
  bool end_object() { return add(object_of(close())); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    fail("not valid JSON: ", message.substr(message.find("] ") + 2));
  }

  Document take() { return std::move(open_[0].values[0]); }

 private:
  bool add(Document value) {
    if (++values_ > most_values_) throw TooLarge(concat("the JSON has more than ", most_values_, " values"));
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) fail("the JSON is nested more than ", kMaxDepth, " levels deep");
    open_.emplace_back();
    return true;
  }

  Container<Document> close() {
    Container<Document> read = std::move(open_.back());
    open_.pop_back();
    return read;
  }

  size_t most_values_, values_ = 0;
  std::vector<Container<Document>> open_ = std::vector<Container<Document>>(1);  // The first holds the document.
};

template <class Document>
Document parse(std::string_view text, size_t most_values = SIZE_MAX) {
  Builder<Document> builder(most_values);
  Document::sax_parse(text, &builder);
  return builder.take();
}

}  // namespace

Json parse_json(std::string_view text) { return parse<Json>(text); }

Json parse_json(std::string_view text, size_t most_values) { return parse<Json>(text, most_values); }

UnorderedJson parse_unordered_json(std::string_view text) { return parse<UnorderedJson>(text); }

std::string as_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace diptych
