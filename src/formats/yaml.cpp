#include "formats/yaml.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"

namespace diptych {
namespace {

constexpr int kMostLevels = 64;
constexpr size_t kMostValues = 1'000'000;
constexpr size_t kMostBytes = 64 << 20;

class Unfolder {
 public:
  Json unfold(const YAML::Node& node, int level) {
    if (level > kMostLevels) fail_at(node, concat("it is nested more than ", kMostLevels, " levels deep"));
    if (node.IsScalar()) bytes_ += node.Scalar().size();
    if (++values_ > kMostValues || bytes_ > kMostBytes) fail_at(node, "its aliases unfold into too much");
    if (node.IsScalar()) return node.Scalar();
    if (node.IsMap()) return unfold_map(node, level);
    if (!node.IsSequence()) return nullptr;
    Json list = Json::array();
    for (const YAML::Node& item : node) list.push_back(unfold(item, level + 1));
    return list;
  }

 private:
  [[noreturn]] static void fail_at(const YAML::Node& node, const std::string& fault) {
    fail("line ", node.Mark().line + 1, ": ", fault);
  }

  Json unfold_map(const YAML::Node& node, int level) {
    Json map = Json::object();
    std::set<std::string> own_keys;
    for (const auto& entry : node) {
      const Json name = unfold(entry.first, level + 1);
      if (!name.is_string()) fail_at(entry.first, "a key must be text");
      const auto& key = name.get_ref<const std::string&>();
      Json value = unfold(entry.second, level + 1);
      if (key == "<<") {
        merge(value.is_array() ? value : Json::array({value}), map, entry.first);
      } else {
        if (!own_keys.insert(key).second) fail_at(entry.first, concat("the key '", key, "' is given twice"));
        map[key] = std::move(value);
      }
    }
    return map;
  }

  // A map's own keys win, and then those of the earlier source.
  static void merge(const Json& sources, Json& map, const YAML::Node& place) {
    for (const Json& source : sources) {
      if (!source.is_object()) fail_at(place, "<< takes a map, or a list of maps");
      for (const auto& item : source.items()) map.emplace(item.key(), Json(item.value()));
    }
  }

  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Json parse_yaml(const std::string& text) try {
  const std::vector<YAML::Node> documents = YAML::LoadAll(text);
  if (documents.size() > 1 && !documents[1].IsNull()) fail("it holds several YAML documents, and may hold one");
  return documents.empty() ? Json() : Unfolder().unfold(documents[0], 0);
} catch (const YAML::Exception& error) {
  fail("line ", error.mark.line + 1, " is not valid YAML: ", error.msg);
}

}  // namespace diptych
