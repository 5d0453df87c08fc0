#include "api/embedder.h"
#include "data/samples.h"
#include "device/transfer.h"
#include "diptych/diptych.h"

namespace diptych {
namespace {

using Rows = std::vector<std::vector<float>>;

Embedder::Take append_to(Rows& rows) {
  return [&rows](const at::Tensor& embeddings) {
    for (const at::Tensor& row : embeddings.unbind()) rows.push_back(to_vector<float>(row));
  };
}

}  // namespace

struct Model::Impl : Embedder {
  using Embedder::Embedder;
};

Model Model::load(const std::string& model, const std::string& pretrained) {
  return Model(std::make_shared<Impl>(InferenceOptions{{.model = model, .pretrained = pretrained}},
                                      choose_runtime({.device = "cpu"})));
}

std::vector<int32_t> Model::tokenize(std::string_view text) const { return impl_->clip().tokenizer().encode(text); }

Rows Model::encode_texts(const std::vector<std::string>& texts) const {
  Rows rows;
  impl_->encode_texts(texts, append_to(rows));
  return rows;
}

Rows Model::encode_images(const std::vector<std::string>& paths) const {
  std::vector<Sample> images;
  images.reserve(paths.size());
  for (const std::string& path : paths) images.push_back(sample_of(path));
  Rows rows;
  impl_->encode_images(std::move(images), append_to(rows));
  return rows;
}

}  // namespace diptych
