#pragma once

#include "serve/encoder.h"
#include "serve/index.h"

namespace diptych::serve {

// The images of the server's sources, which a thread of its own indexes. Requests know an image only by its id.
class Gallery {
 public:
  Gallery(std::vector<std::unique_ptr<Source>> sources, Strings addresses, const Embedder& model, Batcher& batcher,
          RequestEncoder& encoder);

  // Returns once the indexer has ended, which needs the batcher to be running.
  void stop();

  int64_t size() const { return index_.size(); }
  http::Response status() const;
  http::Response search(http::SearchRequest request) const;
  http::Response thumbnail(const std::string& id) const;

 private:
  void build_index(const std::stop_token& stop);
  const Index::Entry& entry_of(const std::string& id, int status_if_none) const;
  std::string read_image(const Index::Entry& entry) const;

  std::vector<std::unique_ptr<Source>> sources_;
  Strings addresses_;
  const Embedder& model_;
  Batcher& batcher_;
  RequestEncoder& encoder_;
  std::unique_ptr<CachedEmbeddings> cache_;
  Index index_;

  enum class State : uint8_t { kIndexing, kReady, kFailed };
  std::atomic<State> state_ = State::kIndexing;
  std::atomic<int64_t> seen_ = 0, unreadable_ = 0;
  std::jthread indexer_;
};

}  // namespace diptych::serve
