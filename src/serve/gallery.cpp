#include "serve/gallery.h"

#include <charconv>

#include "api/search.h"
#include "base/log.h"
#include "base/secrets.h"
#include "data/samples.h"
#include "device/transfer.h"
#include "image/encode.h"

namespace diptych::serve {
namespace {

constexpr int kThumbnailSide = 384;

std::string id_of(int64_t digest) { return string_printf("%016lx", digest); }

std::optional<std::string> find_in_shard(const Source& source, size_t shard, int64_t digest) {
  for (const auto stream = source.shard_in_order(shard); std::optional<Sample> sample = stream->next();) {
    if (digest_of_stamp(sample->image) == digest) return read_bytes(std::move(sample->image));
  }
  return std::nullopt;
}

}  // namespace

Gallery::Gallery(std::vector<std::unique_ptr<Source>> sources, Strings addresses, const Embedder& model,
                 Batcher& batcher, RequestEncoder& encoder)
    : sources_(std::move(sources)),
      addresses_(std::move(addresses)),
      model_(model),
      batcher_(batcher),
      encoder_(encoder),
      index_(model.clip().config().embed_dim),
      indexer_([this](const std::stop_token& stop) { build_index(stop); }) {}

void Gallery::stop() {
  indexer_.request_stop();
  indexer_.join();
}

void Gallery::build_index(const std::stop_token& stop) try {
  EmbeddingPass pass{.title = "Indexing",
                     .loader = model_.feeding(),
                     .embed = [&](const Batch& batch) { return to_vector<float>(encoder_.encode(batch)); },
                     .take =
                         [&](EmbeddedImage image) {
                           index_.add(std::move(image));
                           ++seen_;
                         },
                     .check = [&] { stop.stop_requested() ? fail("stopped") : void(); }};
  pass.loader.batch_size = encoder_.images_in_part();
  cache_ = std::make_unique<CachedEmbeddings>(model_.identity(), addresses_);
  unreadable_ = std::ssize(cache_->for_each(sources_, pass));
  log::info("Indexed ", counted(index_.size(), "image"));
  state_ = State::kReady;
} catch (const std::exception& error) {
  if (!stop.stop_requested())
    log::warning("Indexing has ended after ", counted(size(), "image"), ": ", describe(error));
  state_ = State::kFailed;
}

http::Response Gallery::status() const {
  const State state = state_;
  const int64_t total = count_images(sources_);
  return http::json_response({{"state", state == State::kIndexing ? "indexing"
                                        : state == State::kReady  ? "ready"
                                                                  : "failed"},
                              {"images", size()},
                              {"done", seen_.load()},
                              {"total", total > 0 ? Json(total) : Json()},
                              {"unreadable", unreadable_.load()}});
}

const Index::Entry& Gallery::entry_of(const std::string& id, int status_if_none) const {
  uint64_t digest = 0;
  std::from_chars(id.data(), id.data() + id.size(), digest, 16);
  const Index::Entry* entry = index_.find(static_cast<int64_t>(digest));
  if (entry == nullptr || id_of(entry->digest) != id) throw http::Refusal(status_if_none, "no image has that id");
  return *entry;
}

http::Response Gallery::search(http::SearchRequest request) const {
  const bool is_complete = state_ == State::kReady;
  std::vector<std::span<const float>> rows;
  rows.reserve(request.terms.size());
  for (const http::Input& term : request.terms)
    rows.push_back(term.kind == http::Input::Kind::kIndexed ? entry_of(term.content, 400).row
                                                            : std::span<const float>());
  const at::Tensor encoded = encoder_.encode(std::move(request.terms)).rows;
  QueryVector sum;
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    sum.add(rows[i].empty() ? row_of(encoded, i) : rows[i], std::cmp_greater_equal(i, request.added));
  const std::vector<float> query = sum.finish();

  std::vector<Index::Hit> hits;
  batcher_.run_in_turn([&] { hits = index_.search(query, request.top); });
  Json data = Json::array();
  for (const auto& [entry, score] : hits)
    data.push_back({{"id", id_of(entry->digest)}, {"image", entry->name}, {"score", score}});
  return http::json_response({{"object", "list"}, {"data", data}, {"complete", is_complete}});
}

// Whatever has taken the place of an indexed file is not served.
std::string Gallery::read_image(const Index::Entry& entry) const {
  if (entry.file && digest_of_stamp(*entry.file) == entry.digest) return read_bytes(*entry.file);
  for (const std::unique_ptr<Source>& source : sources_) {
    for (size_t shard = 0; shard < source->shards().size(); ++shard) {
      if (entry.file || !entry.name.starts_with(shown_address(source->shards()[shard]) + "/")) continue;
      if (std::optional<std::string> bytes = find_in_shard(*source, shard, entry.digest)) return std::move(*bytes);
    }
  }
  throw http::Refusal(404, "the image has changed or gone since it was indexed");
}

http::Response Gallery::thumbnail(const std::string& id) const {
  const std::string bytes = read_image(entry_of(id, 404));
  const auto draw = [&] { return encode_thumbnail(decode_preview(bytes, kThumbnailSide), kThumbnailSide); };
  return {.content_type = "image/webp",
          .body = encoder_.decoders().submit(draw).get(),
          .headers = {{"Cache-Control", "private, max-age=86400, immutable"}}};
}

}  // namespace diptych::serve
