#pragma once

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "nn/lora/options.h"
#include "pretrained/weights.h"

// A LoRA checkpoint holds only what its base lacks. A list of weight files that starts with one goes on with the
// base's.
namespace diptych {

// What such a checkpoint records of its adapters and its base.
struct LoraRecord {
  LoraOptions options;
  std::string base;    // `hf-hub:REPO`, or the absolute path of a file or a folder.
  std::string digest;  // See `digest_of_files`.
  bool is_classifier = false;
  Json clip_cfg;    // Of a base whose image tower is the classifier's encoder. Otherwise null.
  Strings trained;  // The parameters that train beside the adapters.
  Strings unused;   // The base's tensors that the model does not have.
};

Value describe_lora(const LoraRecord& record);

// Empty for any other file's content.
std::optional<LoraRecord> lora_record_in(const Value& checkpoint);

// As the flags that give them.
std::string as_flags(const LoraOptions& options);

// The SHA-256 of the files, end to end.
std::string digest_of_files(std::span<const fs::path> files);

// Under the model's names, as `read_tensors` gives them.
StateDict read_base_weights(const LoraRecord& record, std::span<const fs::path> files);

bool names_factor(std::string_view name);

// Takes the adapters' factors out of `weights`, and returns them.
StateDict extract_factors(StateDict& weights);

// The two factors of a matrix, or of a part of it.
struct Factors {
  std::string matrix;
  at::Tensor down, up;
  int64_t first_output = 0;
};
std::vector<Factors> pair_factors(const StateDict& factors);

// W + scale * B A for each matrix that has factors.
void merge_factors(StateDict& weights, const StateDict& factors, double scale);

}  // namespace diptych
