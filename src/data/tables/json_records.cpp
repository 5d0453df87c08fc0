#include "data/tables/json_records.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/lines.h"
#include "base/log.h"

namespace diptych {
namespace {

constexpr size_t kMostKeysSeen = 1000;

// Goes through the objects for as long as the visitor returns true. It may be called again.
using VisitObject = std::function<bool(Place, const Json&)>;
using Objects = std::function<void(const VisitObject&)>;

Objects objects_in_lines(std::string_view whole) {
  return [whole](const VisitObject& visit) {
    Place place;
    for (std::string_view text = whole; !text.empty();) {
      ++place.number;
      const std::string_view line = trim(take_line(text));
      if (line.empty()) continue;
      const Json object = in_context(place.text(), [&] { return parse_json(line); });
      if (!object.is_object()) fail(place.text(), ": not a JSON object");
      if (!visit(place, object)) return;
    }
  };
}

Objects objects_in_array(const Json& array) {
  return [&array](const VisitObject& visit) {
    for (Place place{"entry"}; const Json& object : array) {
      ++place.number;
      if (!object.is_object()) fail(place.text(), ": not a JSON object");
      if (!visit(place, object)) return;
    }
  };
}

// A column must be in some object, and need not be in all.
void read_objects(const Objects& objects, const RecordRequest& request, const TakeRecord& take) {
  std::vector<SeenColumn> seen;
  objects([&](Place place, const Json& object) {
    survey_object(object, seen);
    Strings titles;
    for (const SeenColumn& column : seen) titles.push_back(column.title);
    const bool has_seen_enough = std::cmp_greater(place.number, SeenColumn::kMostValues);
    return !std::ranges::all_of(request.columns, [&](const Column& column) {
      return find_column(titles, column.name) || (column.is_optional && has_seen_enough);
    });
  });
  if (seen.empty()) fail("the table is empty");
  const Strings titles = choose_columns(request.columns, seen, request.table);
  objects([&](Place place, const Json& object) {
    take_object(place, object, request.columns, titles, take);
    return true;
  });
}

bool has_objects(const Json& document, const char* key) {
  const auto list = document.find(key);
  return list != document.end() && list->is_array() && !list->empty() && list->front().is_object();
}

// Both of these give an array of objects with the default columns.
Json pairs_of_coco(const Json& document) {
  Json pairs = Json::array();
  std::unordered_map<std::string, size_t> places;
  const auto id_of = [](const Json& id) { return fields_in(id, "id")[0]; };
  for (const Json& image : document["images"]) {
    if (!places.emplace(id_of(image.at("id")), pairs.size()).second)
      fail("two images have the id ", image["id"].dump());
    pairs.push_back({{"filepath", image.at("file_name")}, {"title", Json::array()}});
  }
  for (const Json& annotation : document["annotations"]) {
    if (!annotation.contains("caption"))
      fail("an annotation has no caption. Name COCO's captions_*.json, and not its instances.");
    const auto place = places.find(id_of(annotation.at("image_id")));
    if (place == places.end())
      fail("a caption has the image_id ", annotation["image_id"].dump(), ", which no image has");
    for (const std::string& caption : fields_in(annotation["caption"], "caption"))
      pairs[place->second]["title"].push_back(caption);
  }
  return pairs;
}

// Karpathy's `restval` is trained on, as in the papers that use these splits.
Json pairs_of_karpathy(const Json& document, const RecordRequest& request) {
  std::set<std::string> splits;
  for (const Json& image : document["images"]) splits.insert(image.value("split", ""));
  const std::string chosen = choose_split(splits, request.split);
  if (!chosen.empty() && request.split.name.empty()) log::info(request.table, ": reading the split ", chosen);
  Json pairs = Json::array();
  for (const Json& image : document["images"]) {
    const std::string own = image.value("split", "");
    if (!chosen.empty() && own != chosen && (chosen != "train" || own != "restval")) continue;
    Json captions = Json::array();
    for (const Json& sentence : image.at("sentences")) captions.push_back(sentence.at("raw"));
    const fs::path path = fs::path(image.value("filepath", "")) / image.at("filename").get<std::string>();
    pairs.push_back({{"filepath", path.string()}, {"title", captions}});
  }
  return pairs;
}

// Null if the document is itself a record.
Json records_in(Json document, const RecordRequest& request) try {
  if (has_objects(document, "images") && document["images"][0].contains("sentences"))
    return pairs_of_karpathy(document, request);
  choose_split({}, request.split);
  if (document.is_array()) return document;
  if (has_objects(document, "images") && has_objects(document, "annotations")) return pairs_of_coco(document);
  if (document.size() == 1 && has_objects(document, document.begin().key().c_str())) return std::move(document.front());
  for (const char* key : {"data", "annotations", "images"}) {
    if (has_objects(document, key)) return std::move(document[key]);
  }
  return nullptr;
} catch (const Json::exception& error) {
  const std::string_view message = error.what();
  fail("it is not laid out as COCO's or Karpathy's files are: ", message.substr(message.find("] ") + 2));
}

// A document that is spread over lines starts with one that is not whole.
bool is_json_lines(std::string_view text) {
  text = trim(text);
  const std::string_view first = trim(take_line(text));
  return first.starts_with('{') && first.ends_with('}') && !trim(text).empty() && !trim(text).starts_with(',') &&
         !trim(text).starts_with(']');
}

std::string_view as_text(const Json::binary_t& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

bool starts_as_json(std::string_view text) {
  text = trim(text);
  return text.starts_with('{') || text == "[]" || (text.starts_with('[') && trim(text.substr(1)).starts_with('{'));
}

void read_json_records(std::string_view text, const RecordRequest& request, const TakeRecord& take) {
  if (is_json_lines(text)) {
    choose_split({}, request.split);
    read_objects(objects_in_lines(text), request, take);
    return;
  }
  const Json records = records_in(parse_json(text), request);
  const Json lone = records.is_null() ? parse_json(text) : Json();
  read_objects(
      records.is_null() ? [&](const VisitObject& visit) { visit({.number = 1}, lone); } : objects_in_array(records),
      request, take);
}

void survey_object(const Json& object, std::vector<SeenColumn>& seen) {
  for (const auto& item : object.items()) {
    auto column = std::ranges::find(seen, item.key(), &SeenColumn::title);
    if (column == seen.end() && seen.size() == kMostKeysSeen) continue;
    if (column == seen.end()) column = seen.insert(column, {item.key()});
    const Json* value = &item.value();
    if (value->is_array() && !value->empty()) value = &value->front();
    if (value->contains("bytes")) value = &value->at("bytes");
    if (value->is_binary()) column->add(as_text(value->get_binary()));
    if (value->is_string()) column->add(value->get_ref<const std::string&>());
    if (value->is_number()) column->add(value->dump());
  }
}

Strings fields_in(const Json& value, const std::string& key) {
  const auto field_of = [&](const Json& one) {
    if (one.is_structured()) fail("'", key, "' holds an object or a list of lists, and not text");
    if (one.is_binary()) return std::string(as_text(one.get_binary()));
    return one.is_null() ? std::string() : one.is_string() ? one.get<std::string>() : one.dump();
  };
  if (!value.is_array()) return {field_of(value)};
  Strings fields(std::max<size_t>(1, value.size()));
  std::ranges::transform(value, fields.begin(), field_of);
  return fields;
}

void take_object(Place place, const Json& object, const std::vector<Column>& columns, const Strings& titles,
                 const TakeRecord& take) {
  Strings keys, fields(columns.size()), captions(1);
  for (const auto& item : object.items()) keys.push_back(item.key());
  const size_t of_captions = std::ranges::find(columns, Column::Holds::kCaptions, &Column::holds) - columns.begin();
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::optional<size_t> key = titles[i].empty() ? std::nullopt : find_column(keys, titles[i]);
    if (!key || (columns[i].is_optional && object[keys[*key]].is_object())) continue;
    Strings values = in_context(place.text(), [&] { return fields_in(object[keys[*key]], keys[*key]); });
    if (values.size() > 1 && i != of_captions)
      fail(place.text(), ": '", keys[*key], "' is a list, which only captions may be");
    fields[i] = values[0];
    if (i == of_captions) captions = std::move(values);
  }
  for (std::string& caption : captions) {
    if (of_captions < fields.size()) fields[of_captions] = std::move(caption);
    take(place, fields);
  }
}

}  // namespace diptych
