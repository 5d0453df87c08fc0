#pragma once

#include "http/requests.h"
#include "serve/batcher.h"
#include "serve/workers.h"

namespace diptych::serve {

// The model as a request's thread sees it. A large request goes through in parts, so that others get their turns.
class RequestEncoder {
 public:
  RequestEncoder(const Embedder& model, Batcher& batcher);

  struct Encoded {
    at::Tensor rows;  // As `Embedder::run` gives them, in the order of the inputs. Those of indexed images are zero.
    int64_t tokens = 0;
  };

  // Throws a Refusal for an image that cannot be read.
  Encoded encode(std::vector<http::Input> inputs);

  // Of the indexer.
  at::Tensor encode(const Batch& batch);

  int64_t images_in_part() const { return images_in_part_; }
  Workers& decoders() { return decoders_; }

 private:
  std::future<Image> start_decoding(http::Input input);
  std::vector<at::Tensor> encode_images(std::vector<http::Input> images);

  const Embedder& model_;
  Batcher& batcher_;
  int64_t images_in_part_;
  Workers decoders_;
};

}  // namespace diptych::serve
