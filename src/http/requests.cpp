#include "http/requests.h"

#include <nlohmann/json.hpp>

#include "io/base64.h"

namespace diptych::http {
namespace {

constexpr size_t kMostValues = 20'000;
constexpr size_t kUsualTemplates = 80;
constexpr size_t kLongestLabel = 1000;

enum class Modality : uint8_t { kEither, kText, kImage };

// The length of `data:TYPE;base64,` or of `data:image/TYPE,`. It is 0 for a text, even one that starts with `data:`.
size_t data_uri_head(std::string_view text) {
  constexpr size_t kLongestHead = 256;
  const std::string head = ascii_lower(text.substr(0, text.substr(0, kLongestHead).find(',') + 1));
  const bool is_uri = head.starts_with("data:image/") || (head.starts_with("data:") && head.ends_with(";base64,"));
  return is_uri ? head.size() : 0;
}

Input as_input(Json& value, Modality modality, const std::string& place) {
  if (!value.is_string()) {
    const bool is_tokens = value.is_number() || value.is_array();
    throw Refusal(400, concat(place, " must be a string", is_tokens ? ". Token ids are not taken: send the text." : ""),
                  place);
  }
  auto& text = value.get_ref<std::string&>();
  const size_t head = modality == Modality::kText ? 0 : data_uri_head(text);
  if (head == 0 && modality != Modality::kImage) return {Input::Kind::kText, std::move(text), place};
  if (head == 0)
    throw Refusal(400, place + " must be a data: URI. This server fetches no URL and opens no path.", place);
  std::optional<std::string> bytes = from_base64(std::string_view(text).substr(head));
  if (!bytes) throw Refusal(400, place + " is a data: URI that is not valid base64", place);
  value = nullptr;
  return {Input::Kind::kImage, std::move(*bytes), place};
}

class Body {
 public:
  explicit Body(std::string_view text) try : json_(parse_json(text, kMostValues)) {
    if (!json_.is_object()) fail("the body must be a JSON object");
  } catch (const TooLarge& error) {
    throw Refusal(413, error.what());
  } catch (const Error& error) {
    throw Refusal(400, error.what());
  }

  // A null counts as absent.
  Json* find(const char* key) {
    const auto found = json_.find(key);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  // Calls `take(value, place)` for a field's one value, or for each in its list.
  template <class Take>
  void for_each(const char* key, size_t most, const Take& take) {
    Json* field = find(key);
    if (field == nullptr) return;
    if (!field->is_array()) return take(*field, key);
    if (field->size() > most)
      throw Refusal(413, concat(key, " has ", field->size(), " items, and may have ", most), key);
    for (size_t i = 0; i < field->size(); ++i) take((*field)[i], concat(key, "[", i, "]"));
  }

  std::vector<Input> inputs(Modality modality) {
    std::vector<Input> list;
    for_each("input", kMostInputs,
             [&](Json& value, const std::string& place) { list.push_back(as_input(value, modality, place)); });
    if (list.empty()) throw Refusal(400, "input must be a string, or a list of one or more", "input");
    return list;
  }

  Strings words(const char* key) {
    Strings list;
    for_each(key, kMostInputs, [&](Json& value, const std::string& place) {
      list.push_back(as_input(value, Modality::kText, place).content);
      if (list.back().size() > kLongestLabel)
        throw Refusal(413, concat(place, " is longer than ", kLongestLabel, " bytes"), place);
    });
    return list;
  }

  std::string choice(const char* key, const Strings& choices) {
    const Json* field = find(key);
    if (field == nullptr) return "";
    if (!field->is_string() || std::ranges::count(choices, field->get<std::string>()) == 0)
      throw Refusal(400, concat(key, " must be ", join(choices, " or ")), key);
    return *field;
  }

  std::optional<int64_t> count(const char* key, int64_t most = INT32_MAX) {
    const Json* field = find(key);
    if (field == nullptr) return std::nullopt;
    if (!field->is_number_integer() || field->get<int64_t>() < 1 || field->get<int64_t>() > most)
      throw Refusal(400, concat(key, " must be a whole number from 1 to ", most), key);
    return field->get<int64_t>();
  }

  // A misspelt field would otherwise give a wrong answer.
  void allow_only(const Strings& keys) const {
    for (const auto& field : json_.items()) {
      if (std::ranges::count(keys, field.key()) == 0)
        throw Refusal(400, concat("the fields are ", join(keys), ", and not '", field.key(), "'"));
    }
  }

 private:
  Json json_;
};

}  // namespace

EmbeddingsRequest parse_embeddings_request(std::string_view body) {
  Body fields(body);
  const std::string modality = fields.choice("modality", {"text", "image"});
  return {.inputs = fields.inputs(modality.empty()     ? Modality::kEither
                                  : modality == "text" ? Modality::kText
                                                       : Modality::kImage),
          .in_base64 = fields.choice("encoding_format", {"float", "base64"}) == "base64",
          .dimensions = fields.count("dimensions")};
}

ClassifyRequest parse_classify_request(std::string_view body) {
  Body fields(body);
  fields.allow_only({"input", "labels", "templates", "top", "model"});
  ClassifyRequest request{fields.inputs(Modality::kImage), fields.words("labels"), fields.words("templates"),
                          fields.count("top").value_or(1)};
  if (request.labels.size() * (request.templates.empty() ? kUsualTemplates : request.templates.size()) > kMostPrompts)
    throw Refusal(413, concat("the labels and templates make more than ", kMostPrompts, " prompts"), "labels");
  return request;
}

SearchRequest parse_search_request(std::string_view body) {
  Body fields(body);
  fields.allow_only({"query", "subtract", "top", "model"});
  SearchRequest request;
  const auto add = [&](Json& value, const std::string& place) {
    const bool is_indexed = value.is_object() && value.contains("id");
    Input term = as_input(is_indexed ? value["id"] : value, is_indexed ? Modality::kText : Modality::kEither, place);
    if (is_indexed) term.kind = Input::Kind::kIndexed;
    request.terms.push_back(std::move(term));
  };
  fields.for_each("query", kMostTerms, add);
  request.added = request.terms.size();
  fields.for_each("subtract", kMostTerms, add);
  if (request.added == 0)
    throw Refusal(400, "query must be a text, a data: URI, an {\"id\"} or a list of them", "query");
  request.top = fields.count("top", kMostHits).value_or(request.top);
  return request;
}

}  // namespace diptych::http
