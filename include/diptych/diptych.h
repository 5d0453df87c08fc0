#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace diptych {

// A CLIP model for inference. Failures throw std::runtime_error with a message that names the cause.
class Model {
 public:
  // Takes what `--model` and `--pretrained` take. Either may be empty where that flag may be left out.
  [[gnu::visibility("default")]] static Model load(const std::string& model, const std::string& pretrained = "");

  // With the start and end tokens, and without padding.
  [[gnu::visibility("default")]] std::vector<int32_t> tokenize(std::string_view text) const;

  // One unit-length embedding for each input.
  [[gnu::visibility("default")]] std::vector<std::vector<float>> encode_texts(
      const std::vector<std::string>& texts) const;
  [[gnu::visibility("default")]] std::vector<std::vector<float>> encode_images(
      const std::vector<std::string>& paths) const;

 private:
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace diptych
