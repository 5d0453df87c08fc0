#pragma once

#include "pretrained/catalogue.h"
#include "pretrained/repository.h"
#include "pretrained/request.h"

// What `--model` and `--pretrained` point to, for CLIP models and classifiers alike. Nothing is read or downloaded yet.
namespace diptych {

// What a classifier's folder `step_N` keeps its checkpoint in.
constexpr const char* kStepFile = "checkpoint.pt";

// A `--model` with neither a file nor a repository is a name, and such a `--pretrained` does not exist.
struct Origin {
  std::optional<fs::path> file;          // A config for `--model`, and weights for `--pretrained`.
  std::optional<Repository> repository;  // A folder or a repository on the Hub.
  std::optional<PretrainedTag> tag;      // That names the repository.

  bool exists() const { return file || repository; }
  std::vector<fs::path> weight_files();  // None unless it exists.
};

Origin locate_model(const ModelRequest& request);
Origin locate_weights(const ModelRequest& request);

// Says that `locate_weights` has found nothing, and which tags there are.
[[noreturn]] void fail_to_find_weights(const ModelRequest& request);

}  // namespace diptych
