#pragma once

#include "http/message.h"

// The bodies that `diptych serve` takes, which docs/serving.md describes. A parser throws a Refusal.
namespace diptych::http {

constexpr size_t kMostInputs = 2048;  // As at OpenAI.
constexpr size_t kMostPrompts = 100'000;
constexpr size_t kMostTerms = 32;
constexpr int64_t kMostHits = 1000;

struct Input {
  enum class Kind : uint8_t { kText, kImage, kIndexed };

  Kind kind = Kind::kText;
  std::string content;  // The text, the bytes of an image file, or the id of an indexed image.
  std::string place;    // In the request, as `input[2]`.
};

struct EmbeddingsRequest {
  std::vector<Input> inputs;
  bool in_base64 = false;
  std::optional<int64_t> dimensions;
};
EmbeddingsRequest parse_embeddings_request(std::string_view body);

struct ClassifyRequest {
  std::vector<Input> images;
  Strings labels, templates;
  int64_t top = 1;
};
ClassifyRequest parse_classify_request(std::string_view body);

struct SearchRequest {
  std::vector<Input> terms;
  size_t added = 0;  // The first of them. The others are subtracted.
  int64_t top = 10;
};
SearchRequest parse_search_request(std::string_view body);

}  // namespace diptych::http
