#pragma once

#include <map>

#include "models/architecture.h"
#include "models/classifier/config.h"
#include "models/clip/description.h"

// The ViT's parameters under the names of open_clip, timm and Transformers.
namespace diptych {

// See Family. The first takes a CLIPModel or a SiglipModel of Transformers, with its text tower. The second takes
// Transformers' ViT, or a whole CLIP model, of which it keeps the image tower.
void clip_model_to_open_clip_names(StateDict& weights);
void vit_to_timm_names(StateDict& weights);

// open_clip's tower, without the projection into the space that it shares with the text.
StateDict tower_under_timm_names(const StateDict& tower, bool has_fc_norm);

// From open_clip's names to a CLIPModel's or a SiglipModel's, and from timm's to a ViTForImageClassification's.
StateDict to_transformers(const StateDict& clip);
StateDict to_transformers_siglip(const StateDict& clip);
StateDict to_transformers_vit(const StateDict& vit);

// Whether it has the image tower of a SiglipModel, or of a Siglip2Model, which is the one for NaFlex.
bool is_siglip(const ClipConfig& config);

// Whether a ViTForImageClassification can be this model.
bool is_transformers_vit(const ClassifierConfig& config);

// The files of a Hugging Face folder, but for its weights. Each function fails, and says why, for a model that
// Transformers cannot build.
using Files = std::map<std::string, std::string>;

Files clip_model_files(const ClipConfig& config, const PreprocessConfig& preprocess);
Files siglip_model_files(const ModelDescription& model);
Files vit_model_files(const ClassifierConfig& config);

}  // namespace diptych
