#include "serve/encoder.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "device/transfer.h"

namespace diptych::serve {
namespace {

using Kind = http::Input::Kind;

// A CPU is near its full speed at this size, and a request may have to wait for a part of another.
constexpr int64_t kImagesInPartOnCpu = 16;

}  // namespace

RequestEncoder::RequestEncoder(const Embedder& model, Batcher& batcher)
    : model_(model),
      batcher_(batcher),
      images_in_part_(
          std::min(model.feeding().batch_size, model.runtime().device.is_cpu() ? kImagesInPartOnCpu : INT64_MAX)),
      decoders_(std::max<int64_t>(1, model.feeding().workers.value_or(1))) {}

std::future<Image> RequestEncoder::start_decoding(http::Input input) {
  return decoders_.submit([&feeding = model_.feeding(), input = std::move(input)] {
    try {
      const Image image = decode_image(input.content, feeding.pixel_mode);
      return preprocess(image, at_own_shape(feeding.preprocess, image.size()));
    } catch (const Error& error) {
      const bool is_large = dynamic_cast<const TooLarge*>(&error) != nullptr;
      throw http::Refusal(is_large ? 413 : 400, concat(input.place, ": ", error.what()), input.place);
    }
  });
}

// A part is decoded while the one before it is with the model.
std::vector<at::Tensor> RequestEncoder::encode_images(std::vector<http::Input> images) {
  std::vector<at::Tensor> rows;
  Batcher::Rows running;
  for (auto next = images.begin(); next != images.end();) {
    std::vector<std::future<Image>> decoding;
    while (next != images.end() && std::ssize(decoding) < images_in_part_)
      decoding.push_back(start_decoding(std::move(*next++)));
    std::vector<Image> part;
    part.reserve(decoding.size());
    for (std::future<Image>& image : decoding) part.push_back(image.get());
    if (Batcher::Rows before = std::exchange(running, batcher_.submit(std::move(part))); before.valid())
      rows.push_back(before.get());
  }
  if (running.valid()) rows.push_back(running.get());
  return rows;
}

RequestEncoder::Encoded RequestEncoder::encode(std::vector<http::Input> inputs) {
  std::vector<int64_t> order;
  std::vector<http::Input> images;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].kind != Kind::kImage) continue;
    order.push_back(i);
    images.push_back(std::move(inputs[i]));
  }
  std::vector<at::Tensor> parts = encode_images(std::move(images));

  Encoded encoded{at::zeros({std::ssize(inputs), model_.identity().width}, at::kFloat)};
  PackedTokens texts;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].kind == Kind::kText) {
      order.push_back(i);
      texts.push_back(model_.clip().tokenizer().encode(inputs[i].content));
    }
    if (texts.size() == 0 || (texts.size() < model_.feeding().batch_size && i + 1 < std::ssize(inputs))) continue;
    encoded.tokens += std::ssize(texts.ids);
    parts.push_back(batcher_.submit(std::exchange(texts, {})).get());
  }
  if (!parts.empty()) encoded.rows.index_copy_(0, to_device(order, at::kCPU), finite_on_host(at::cat(parts)));
  return encoded;
}

at::Tensor RequestEncoder::encode(const Batch& batch) {
  std::vector<Image> images;
  images.reserve(batch.size());
  for (int64_t i = 0; i < batch.size(); ++i) images.push_back(picture_in(batch, i));
  return finite_on_host(batcher_.submit(std::move(images)).get());
}

}  // namespace diptych::serve
