#include "onnx/folder.h"

#include <ATen/ops/zeros.h>

#include "base/log.h"
#include "onnx/convert.h"
#include "text/standalone_tokenizer.h"

namespace diptych::onnx {
namespace {

void write_json(const fs::path& path, const Json& json) { write_file_atomically(path, json.dump(2) + "\n"); }

// `encode` takes [images, height, width, 3], and the graph has the channels first.
void write_visual(const std::function<at::Tensor(const at::Tensor&)>& encode, PreprocessConfig preprocess,
                  const Outline& outline, const std::string& output_name, const NewFolder& folder) {
  const auto [width, height] = preprocess.size;
  convert([&](const at::Tensor& image) { return encode(image.permute({0, 2, 3, 1})); },
          at::zeros({1, 3, height, width}, at::kFloat), "image", output_name)
      .write(folder / "visual/model.onnx");
  if (outline.keeps_shapes) {
    preprocess.resize_mode = ResizeMode::kSquash;
    log::warning("The graph takes images of ", width, "x", height, " pixels, where diptych keeps each one's shape");
  }
  Json settings{{"size", {height, width}}, {"mode", "RGB"}};
  settings.update(preprocess_json(preprocess));
  if (preprocess.crop_fraction != 1) settings["crop_pct"] = preprocess.crop_fraction;
  write_json(folder / "visual/preprocess_cfg.json", settings);
}

}  // namespace

void write_folder(const Clip& model, const NewFolder& folder) {
  const ModelDescription& description = model.description();
  const ClipConfig& config = model.config();
  write_visual([&](const at::Tensor& pixels) { return model.encode_pixels(pixels); }, description.preprocess,
               config.image_outline(), "embedding", folder);

  const int64_t length = config.text.context_length;
  convert([&](const at::Tensor& text) { return model.encode_padded(text[0].to(at::kLong)); },
          at::zeros({1, length}, at::kInt), "text", "embedding")
      .write(folder / "textual/model.onnx");
  const TokenizerFiles files = description.tokenizer_files
                                   ? standalone_tokenizer(*description.tokenizer_files, config.tokenizer_options)
                                   : standalone_clip_tokenizer(length);
  for (const auto& [name, bytes] : files) write_file_atomically(folder / ("textual/" + name), bytes);

  Json model_cfg = description.model_cfg;
  model_cfg["text_cfg"]["context_length"] = length;
  write_json(folder / "config.json", model_cfg);
}

void write_folder(const Classifier& model, const NewFolder& folder) {
  const ClassifierConfig& config = model.config();
  write_visual([&](const at::Tensor& pixels) { return model.logits(pixels); }, config.preprocess, config.outline(),
               "logits", folder);
  write_json(folder / "config.json", classifier_json(config));
}

}  // namespace diptych::onnx
