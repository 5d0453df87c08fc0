#include "pretrained/origin.h"

#include "base/suggest.h"

namespace diptych {
namespace {

constexpr std::string_view kHub = "hf-hub:", kFolder = "local-dir:";

// A name that is too long for the system is no path either.
fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored);
}

}  // namespace

std::vector<fs::path> Origin::weight_files() {
  if (file) return {*file};
  return repository ? repository->weight_files() : std::vector<fs::path>();
}

Origin locate_model(const ModelRequest& request) {
  const std::string& name = request.model;
  if (name.starts_with(kHub)) return {.repository = Repository(name.substr(kHub.size()), request.cache_dir)};
  if (name.starts_with(kFolder)) return {.repository = Repository(name.substr(kFolder.size()))};
  if (name.ends_with(".json")) return {.file = name};
  if (name.find('/') != std::string::npos && fs::is_directory(status_of(name))) return {.repository = Repository(name)};
  return {};
}

Origin locate_weights(const ModelRequest& request) {
  const std::string& name = request.pretrained;
  if (name.empty()) return {};
  if (const std::optional<PretrainedTag> tag = find_tag(request.model, name))
    return {.repository = Repository(tag->repo, request.cache_dir), .tag = tag};
  if (fs::is_directory(status_of(name))) return {.repository = Repository(name)};
  if (fs::exists(status_of(name))) return {.file = name};
  if (name.starts_with(kHub)) return {.repository = Repository(name.substr(kHub.size()), request.cache_dir)};
  return {};
}

void fail_to_find_weights(const ModelRequest& request) {
  const std::vector<std::string> tags = tags_of(request.model);
  fail("cannot find the weights '", request.pretrained, "': there is no such file",
       request.model.empty() ? ", and a tag needs --model" : " or tag",
       tags.empty()
           ? ""
           : concat(".", did_you_mean(request.pretrained, tags), " The tags of ", request.model, " are ", join(tags)));
}

}  // namespace diptych
