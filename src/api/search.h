#pragma once

#include "api/embedder.h"

namespace diptych {

// A part of a query.
struct Term {
  std::variant<std::string, Sample> text_or_image;
  bool is_subtracted = false;
};

// The sum of the terms' embeddings, at unit length.
class QueryVector {
 public:
  void add(std::span<const float> row, bool is_subtracted);
  std::vector<float> finish() const;  // Fails if the terms cancel.

 private:
  std::vector<double> sum_;
};

// The same bits for an image wherever it is scored.
float cosine(std::span<const float> query, std::span<const float> row);

struct Query {
  std::vector<Term> terms;
  int64_t top = 10;
  bool wants_pictures = false;
};

struct Hit {
  std::string image;
  float score;  // The cosine.
  int64_t digest;
  std::optional<Image> picture;
};

// The images that are most like the query, best first. Only those that the cache lacks are embedded. `check` is called
// often, and may throw.
std::vector<Hit> search_images(const Embedder& model, const Strings& addresses,
                               const std::vector<std::unique_ptr<Source>>& sources, const Query& query,
                               const std::function<void()>& check = nullptr);

}  // namespace diptych
