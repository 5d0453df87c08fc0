#pragma once

#include "api/inference.h"
#include "formats/embedding_cache.h"

// The embeddings of images that `search`, `classify` and `serve` keep in the user's cache folder.
namespace diptych {

struct EmbeddedImage {
  std::string name;
  int64_t digest = 0;             // See `digest_of_stamp`.
  std::optional<FileRange> file;  // Unless it came from a stream.
  std::span<const float> row;     // Lasts as long as the cache, unless it is new.
  bool is_new = false;
  std::optional<Image> picture;  // As the model sees it, if that was asked for.
};

struct EmbeddingPass {
  std::string title;
  LoaderOptions loader;
  bool wants_pictures = false;
  std::function<std::vector<float>(const Batch&)> embed;
  std::function<void(EmbeddedImage)> take;
  std::function<void()> check;  // Is called often, and may throw. May be empty.
};

class CachedEmbeddings {
 public:
  // The sources' `addresses` find what version 1 of the cache kept for them.
  CachedEmbeddings(const ModelIdentity& model, const Strings& addresses);

  // Takes every image of the sources in order, and embeds those that the cache lacks. Returns a warning for each that
  // cannot be read.
  [[nodiscard]] Faults for_each(const std::vector<std::unique_ptr<Source>>& sources, const EmbeddingPass& pass);

 private:
  class Reading;

  EmbeddingCache cache_;
  std::vector<FirstEmbeddingCache> older_;
};

// One file of the cache.
struct CacheEntry {
  fs::path path;
  std::string model, weights;  // Empty for a file of another version.
  std::optional<int64_t> images;
  uint64_t bytes = 0;
};

enum class Pruning : uint8_t { kNothing, kObsolete, kEverything };

// What is left after the pruning. Obsolete are the embeddings of files and weights that have changed or gone.
std::vector<CacheEntry> list_cached_embeddings(Pruning pruning);

}  // namespace diptych
