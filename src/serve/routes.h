#pragma once

#include "api/labeller.h"
#include "serve/gallery.h"
#include "serve/metrics.h"

namespace diptych::serve {

// What each path answers. These are the handlers of an http::Server.
class Routes {
 public:
  // `gallery` may be null, and `api_key` empty.
  Routes(const Embedder& model, const Batcher& batcher, RequestEncoder& encoder, const Gallery* gallery,
         std::string api_key);

  std::optional<http::Response> screen(const http::Request& request) const;
  http::Response answer(http::Request& request) const;
  void observe(const http::Request& request, int status, double seconds);

 private:
  enum class Kind : uint8_t {
    kPublic,  // Quick, and needs no key: it tells nothing of the model or the images.
    kQuick,   // Answered at once, even when the queue is full.
    kQueued,
  };

  struct Route {
    std::string method;
    Kind kind;
    std::function<http::Response(http::Request&)> handler;
  };

  void add_search_routes(const Gallery& gallery);
  http::Response embeddings(http::EmbeddingsRequest request) const;
  http::Response classify(http::ClassifyRequest request);
  http::Response models() const;

  const Embedder& model_;
  RequestEncoder& encoder_;
  std::string api_key_;
  int64_t started_at_;
  std::map<std::string, Route> routes_;
  Labellers labellers_;
  Metrics metrics_;
};

}  // namespace diptych::serve
