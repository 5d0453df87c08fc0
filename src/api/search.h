#pragma once

#include "api/inference.h"

namespace diptych {

struct Query {
  std::string text_or_path;
  bool is_image = false;
  int64_t top = 10;
  bool wants_pictures = false;
};

struct Hit {
  std::string image;
  float score;  // The cosine.
  int64_t digest;
  std::optional<Image> picture;
};

// The images that are most like the query, best first. Their embeddings are kept in the user's cache folder, so the
// next search computes only those of files that have changed.
std::vector<Hit> search_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                               const TableOptions& table, const Query& query);

}  // namespace diptych
