#include "serve/serve.h"

#include "base/log.h"
#include "base/signals.h"
#include "http/server.h"
#include "serve/routes.h"

namespace diptych::serve {
namespace {

// The first pass packs the weights.
void warm_up(const Embedder& model) {
  const Size size = model.feeding().preprocess.size;
  const Image blank(size.width, size.height, ColorModel::kRgb);
  std::ignore = model.run(batch_of(std::array{&blank}, model.feeding()));
  if (model.classes() == nullptr) std::ignore = model.run(model.clip().tokenizer().encode(Strings{"a photo"}));
}

}  // namespace

// The model stays on this thread, for which its device and its pool of threads are set up.
void run(const ServeOptions& options) {
  if (!http::Server::is_loopback(options.host) && options.api_key.empty()) {
    fail_usage("other machines can reach ", options.host,
               ", so the server needs an API key. Set DIPTYCH_API_KEY, or give --api-key-file.");
  }
  http::Server server(options.host, static_cast<uint16_t>(options.port));
  handle_stop_signals();
  std::vector<std::unique_ptr<Source>> sources = open_images(options.images, options.table);
  const Embedder model(options.inference, start_runtime(options.inference.runtime), Embedder::Kinds::kClipOrClassifier);
  if (!sources.empty() && model.classes() != nullptr) fail_usage("a classifier cannot search. Leave the images out.");
  warm_up(model);

  Batcher batcher(model);
  RequestEncoder encoder(model, batcher);
  const auto gallery = sources.empty()
                           ? nullptr
                           : std::make_unique<Gallery>(std::move(sources), options.images, model, batcher, encoder);
  Routes routes(model, batcher, encoder, gallery.get(), options.api_key);
  defer_stop_signals();
  log::info("Serving at ", server.url());
  std::future<void> serving = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> closing(nullptr, [&](void* /*none*/) {
      if (gallery) gallery->stop();
      batcher.close();
    });
    server.run({.screen = std::bind_front(&Routes::screen, &routes),
                .answer = std::bind_front(&Routes::answer, &routes),
                .observe = std::bind_front(&Routes::observe, &routes)},
               [] { return stop_signal() != 0; });
  });
  batcher.run();
  serving.get();
  log::info("Stopped");
}

}  // namespace diptych::serve
