#include "cli/recipe.h"

#include <nlohmann/json.hpp>

#include "base/resources.h"
#include "formats/yaml.h"
#include "io/text_file.h"

namespace diptych::cli {
namespace {

constexpr int kMostBases = 16;

const Json& shipped() {
  static const Json recipes = parse_yaml(std::string(resource("recipes.yml"))).at("recipes");
  return recipes;
}

std::string word_of(const Json& value) {
  if (!value.is_string()) fail("a value is missing, or is nested too deeply");
  return value.get<std::string>();
}

// A map gives the `key=value` words of --aug-cfg, with a list as a tuple.
Words words_of(const Json& value) {
  if (!value.is_structured()) return {word_of(value)};
  Words words;
  for (const auto& item : value.items()) {
    if (value.is_array()) {
      words.push_back(word_of(item.value()));
    } else {
      words.push_back(
          item.key() + "=" +
          (item.value().is_array() ? concat("(", join(words_of(item.value())), ")") : word_of(item.value())));
    }
  }
  return words;
}

// A file's base is looked for beside it.
void add_recipe(const std::string& name, const fs::path& folder, int depth, Recipe& recipe) {
  const bool is_shipped = shipped().contains(name);
  const fs::path file = folder / name;
  const std::string origin = is_shipped ? name : file.string();
  if (!is_shipped && !fs::exists(file)) fail(origin, " is neither a file nor one of ", join(recipe_names()));
  if (depth > kMostBases) fail(origin, " is based on itself");
  const std::string text = is_shipped ? "" : read_text_file(file);
  const Json flags = is_shipped ? shipped().at(name) : in_context(origin, [&] { return parse_yaml(text); });
  if (!flags.is_object()) fail(origin, " must be a map from flags to their values, as in `batch_size: 64`");
  const auto words_at = [&](const std::string& key) {
    return in_context(origin + ": " + key, [&] { return words_of(flags.at(key)); });
  };
  if (flags.contains("config")) add_recipe(join(words_at("config")), file.parent_path(), depth + 1, recipe);
  for (const auto& item : flags.items()) {
    if (item.key() == "task") recipe.task = join(words_at("task"));
    if (item.key() != "config")
      recipe.flags.push_back({"--" + replace_all(item.key(), "_", "-"), words_at(item.key()), origin});
  }
}

}  // namespace

Words recipe_names() {
  Words names;
  for (const auto& item : shipped().items()) names.push_back(item.key());
  return names;
}

std::string peek_recipe(std::span<const std::string> arguments) { return peek(arguments, "--config", 4).value_or(""); }

Recipe read_recipe(const std::string& name) try {
  Recipe recipe;
  if (!name.empty()) add_recipe(name, {}, 0, recipe);
  return recipe;
} catch (const Error& error) {
  fail_usage("--config: ", error.what());
}

}  // namespace diptych::cli
