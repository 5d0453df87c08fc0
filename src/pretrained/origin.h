#pragma once

#include "models/clip/description.h"
#include "pretrained/repository.h"
#include "pretrained/request.h"

// From a name, tag, folder or file to what it says of a model, for CLIP models and classifiers alike.
namespace diptych {

// What a classifier's folder `step_N` keeps its checkpoint in.
constexpr const char* kStepFile = "checkpoint.pt";

// What `--model`, `--pretrained` or a checkpoint stands for.
struct Origin {
  std::string source;                  // For messages.
  std::string name = source;           // Of the model that `config` describes.
  StoredConfig config;                 // Empty for bare weights.
  std::optional<Repository> folder;    // Where the config, a tokenizer and the weights may lie.
  std::optional<fs::path> file;        // Of weights. It wins over the folder's.
  bool has_weights = false;            // A config alone has none, whatever lies beside it.
  bool has_quick_gelu_module = false;  // OpenAI's archives say nothing of themselves but the classes of their parts.
  std::optional<ModelDescription> record;  // That diptych keeps in a CLIP model's checkpoint.

  // Downloads them if need be. Those of a LoRA checkpoint's base follow it.
  std::vector<fs::path> weight_files(const ModelRequest& request);

  // Where the weights are, as `StartingWeights` records it.
  std::string address() const;

  // Takes the config that diptych keeps in a checkpoint. Returns whether there is one.
  bool read_record(const fs::path& checkpoint);
};

// Those of a request, with their configs read and no weights downloaded yet. Of these three the later wins.
struct Origins {
  explicit Origins(const ModelRequest& request, const std::optional<ResumedFile>& resumed = std::nullopt,
                   bool is_for_classifier = false);

  Origin model, pretrained, checkpoint;  // A checkpoint that describes itself leaves `pretrained` empty.

  bool is_resumed() const { return checkpoint.has_weights; }
  Origin& weights() { return is_resumed() ? checkpoint : pretrained.has_weights ? pretrained : model; }

  // The one whose config the weights go with.
  Origin& described() { return weights().config.empty() ? model : weights(); }
};

// Of the weights that `request.lora_base` names.
std::string address_of_base(const ModelRequest& request);

// The files that `request.pretrained` names, whose folder then needs no config.
std::vector<fs::path> find_weight_files(const ModelRequest& request);

}  // namespace diptych
