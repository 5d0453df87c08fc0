#include "api/search.h"

#include <numeric>

#include "api/cached_embeddings.h"
#include "base/log.h"
#include "data/samples.h"
#include "device/transfer.h"
#include "kernels/dots.h"

namespace diptych {
namespace {

using Sources = std::vector<std::unique_ptr<Source>>;

std::vector<float> embed_query(const Embedder& model, const std::vector<Term>& terms) {
  QueryVector query;
  for (const Term& term : terms) {
    const auto add = [&](const at::Tensor& row) { query.add(to_vector<float>(row), term.is_subtracted); };
    if (const auto* text = std::get_if<std::string>(&term.text_or_image)) {
      model.encode_texts({text, 1}, add);
    } else {
      model.encode_images({std::get<Sample>(term.text_or_image)}, add);
    }
  }
  return query.finish();
}

// Whole, on white.
void add_pictures(const Sources& sources, LoaderOptions loader, std::vector<Hit>& hits) {
  loader.preprocess = {.resize_mode = ResizeMode::kLongest, .fill_color = 255};
  std::unordered_multimap<int64_t, Hit*> wanted;
  for (Hit& hit : hits) wanted.emplace(hit.digest, &hit);
  Sources found;
  for (const std::unique_ptr<Source>& source : sources)
    found.push_back(with_stamps(*source, [&](const Sample& sample) { return wanted.contains(sample.stamp); }));
  std::ignore = for_each_image_batch(found, loader, "Drawing", [&](const Batch& batch) {
    for (int64_t i = 0; i < batch.size(); ++i) {
      for (auto [hit, end] = wanted.equal_range(batch.stamps[i]); hit != end; ++hit)
        hit->second->picture = picture_in(batch, i);
    }
  });
}

}  // namespace

void QueryVector::add(std::span<const float> row, bool is_subtracted) {
  sum_.resize(row.size());
  for (size_t i = 0; i < row.size(); ++i) sum_[i] += is_subtracted ? -row[i] : row[i];
}

std::vector<float> QueryVector::finish() const {
  constexpr double kShortest = 1e-4;  // Above what rounding leaves of equal terms.
  const double length = std::sqrt(std::inner_product(sum_.begin(), sum_.end(), sum_.begin(), 0.0));
  if (length < kShortest) fail_usage("the query is empty, or what it subtracts is all that it adds");
  std::vector<float> unit(sum_.size());
  std::ranges::transform(sum_, unit.begin(), [&](double value) { return static_cast<float>(value / length); });
  return unit;
}

float cosine(std::span<const float> query, std::span<const float> row) {
  return kernels::dot(query.data(), row.data(), std::ssize(query));
}

std::vector<Hit> search_images(const Embedder& model, const Strings& addresses, const Sources& sources,
                               const Query& query, const std::function<void()>& check) {
  std::ignore = model.clip();
  const std::vector<float> wanted = embed_query(model, query.terms);
  std::vector<Hit> hits;
  int64_t computed = 0;
  const EmbeddingPass pass{
      .title = "Embedding",
      .loader = model.feeding(),
      .embed = [&](const Batch& batch) { return to_vector<float>(finite_on_host(model.run(batch))); },
      .take =
          [&](EmbeddedImage image) {
            hits.push_back({std::move(image.name), cosine(wanted, image.row), image.digest});
            computed += image.is_new ? 1 : 0;
          },
      .check = check};
  const Faults faults = CachedEmbeddings(model.identity(), addresses).for_each(sources, pass);
  if (hits.empty()) fail("none of the images can be read");
  log::info("Searched ", counted(hits.size(), "image"), ", of which ", computed,
            computed == 1 ? " was new" : " were new",
            faults.empty() ? "" : concat(". ", faults.size(), " more cannot be read"));

  // A table may name an image once for each of its captions.
  const auto place = [](const Hit& hit) { return std::pair<float, const std::string&>(-hit.score, hit.image); };
  std::ranges::sort(hits, {}, place);
  hits.erase(std::ranges::unique(hits, {}, place).begin(), hits.end());
  hits.resize(std::min<size_t>(hits.size(), query.top));
  if (query.wants_pictures) add_pictures(sources, model.feeding(), hits);
  return hits;
}

}  // namespace diptych
