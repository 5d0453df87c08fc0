#pragma once

#include "models/clip/clip.h"
#include "pretrained/request.h"

namespace diptych {

// Fails unless they are finite.
at::Tensor finite_on_host(const at::Tensor& embeddings);

// A model for other programs to call, from any of their threads. The C++ and the Python API are fronts of this.
class Embedder {
 public:
  // Is given each batch's rows of unit length, on the CPU.
  using Take = std::function<void(const at::Tensor&)>;

  Embedder(const ModelRequest& model, const RuntimeOptions& runtime);

  const Clip& model() const { return *clip_; }

  void encode_texts(std::span<const std::string> texts, const Take& take) const;
  void encode_images(std::vector<Sample> images, const Take& take) const;

 private:
  std::unique_ptr<const Clip> clip_;
};

}  // namespace diptych
