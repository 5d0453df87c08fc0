#include <ATen/core/grad_mode.h>

#include "data/indexed_source.h"
#include "device/transfer.h"
#include "diptych/diptych.h"
#include "models/clip.h"

namespace diptych {
namespace {

using Rows = std::vector<std::vector<float>>;

void append_rows(const at::Tensor& embeddings, Rows& rows) {
  for (const at::Tensor& row : embeddings.unbind()) rows.push_back(to_vector<float>(row));
}

}  // namespace

struct Model::Impl {
  std::unique_ptr<const Clip> clip;
};

Model Model::load(const std::string& model, const std::string& pretrained) {
  return Model(std::make_shared<Impl>(load_clip(resolve_model({.model = model, .pretrained = pretrained}), Runtime())));
}

std::vector<int32_t> Model::tokenize(std::string_view text) const { return impl_->clip->tokenizer().encode(text); }

Rows Model::encode_texts(const std::vector<std::string>& texts) const {
  const at::NoGradGuard no_grad;
  const auto batch_size = static_cast<size_t>(LoaderOptions().batch_size);
  Rows rows;
  while (rows.size() < texts.size()) {
    const std::span batch = std::span(texts).subspan(rows.size(), std::min(batch_size, texts.size() - rows.size()));
    append_rows(impl_->clip->encode_texts(impl_->clip->tokenizer().encode(batch)), rows);
  }
  return rows;
}

Rows Model::encode_images(const std::vector<std::string>& paths) const {
  const at::NoGradGuard no_grad;
  const std::unique_ptr<Source> files = indexed_source(
      std::ssize(paths), [&](int64_t i) { return Sample{.name = paths[i], .image = FileRange{.path = paths[i]}}; });
  Loader loader(*files, impl_->clip->feeding({}));
  Rows rows;
  while (const std::optional<Batch> batch = loader.next()) append_rows(impl_->clip->encode_images(*batch), rows);
  return rows;
}

}  // namespace diptych
