#pragma once

#include "formats/tensor_file.h"
#include "nn/store.h"
#include "pretrained/request.h"

namespace diptych {

// A name without the prefixes of any wrapper, or of the text tower.
std::string without_wrappers(std::string name);

// The tensors of a weights file or a checkpoint, or of the parts of one, under such names. Adapters are merged, and an
// average of the weights takes their place, unless training is to go on.
StateDict read_tensors(const std::vector<fs::path>& files, WeightReading reading);

// The same under open_clip's names. Takes the names of
// open_clip, behind any prefix that they all share, and those of Hugging Face's CLIPModel and
// SiglipModel. The text tower's have no `text.` before them.
StateDict read_clip_weights(const std::vector<fs::path>& files, WeightReading reading = {});

// The same under timm's names. Also takes those of Hugging Face's ViT, and the image tower of a CLIP model.
StateDict read_classifier_weights(const std::vector<fs::path>& files, WeightReading reading = {});

// The state dict in a file's `content`, with its names as they were saved.
StateDict saved_tensors(const Value& content);

// Tells trained weights apart without reading them all: the SHA-256 of each tensor's name and first values.
std::string fingerprint_of(const std::vector<fs::path>& files);

}  // namespace diptych
