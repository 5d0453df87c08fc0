#include <ATen/core/grad_mode.h>

#include <numeric>

#include "api/embedder.h"
#include "api/jobs.h"
#include "base/log.h"
#include "data/indexed_source.h"
#include "data/samples.h"
#include "device/transfer.h"
#include "formats/embedding_cache.h"
#include "io/digest.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

using Sources = std::vector<std::unique_ptr<Source>>;

Sources choose(const Sources& sources, const std::function<bool(const Sample&)>& keeps) {
  Sources chosen;
  for (const std::unique_ptr<Source>& source : sources) chosen.push_back(with_digests(*source, keeps));
  return chosen;
}

fs::path cache_file(int64_t model, const std::vector<std::string>& addresses) {
  std::string places = std::to_string(model);
  for (const std::string& address : addresses)
    places += "\n" + (local_path(address) ? fs::absolute(address + "/").lexically_normal().string() : address);
  return user_cache_folder() / "diptych" / "search" /
         string_printf("v%u-%016lx.bin", EmbeddingCache::kFormatVersion, digest_of({places}));
}

std::vector<float> embed_query(const Clip& model, const Query& query, const LoaderOptions& loader) {
  const std::string& given = query.text_or_path;
  if (!query.is_image)
    return to_vector<float>(finite_on_host(model.encode_texts(model.tokenizer().encode({&given, 1}))));
  const std::unique_ptr<Source> image = indexed_source({sample_of(given)});
  return to_vector<float>(finite_on_host(model.encode_images(Loader(*image, loader).next().value_or(Batch()))));
}

std::vector<Hit> score_all(const Clip& model, const Sources& sources, const LoaderOptions& loader,
                           const std::vector<float>& query, EmbeddingCache& cache) {
  const auto score = [&](std::span<const float> row) {
    return static_cast<float>(std::inner_product(query.begin(), query.end(), row.begin(), 0.0));
  };
  std::vector<Hit> known, computed;  // The first is filled on the loader's threads.
  const Sources unknown = choose(sources, [&](const Sample& sample) {
    const std::span<const float> row = cache.find(sample.label);
    if (!row.empty()) known.push_back({sample.name, score(row), sample.label});
    return row.empty();
  });
  const Faults faults = for_each_image_batch(unknown, loader, "Embedding", [&](const Batch& batch) {
    const std::vector<float> rows = to_vector<float>(finite_on_host(model.encode_images(batch)));
    cache.add(batch.labels, rows);
    for (int64_t i = 0; i < batch.size(); ++i)
      computed.push_back({batch.names[i], score(std::span(rows).subspan(i * query.size())), batch.labels[i]});
  });
  if (known.empty() && computed.empty()) fail("none of the images can be read");
  log::info("Searched ", counted(known.size() + computed.size(), "image"), ", of which ", computed.size(),
            computed.size() == 1 ? " was new" : " were new",
            faults.empty() ? "" : concat(". ", faults.size(), " more cannot be read"));
  std::ranges::move(computed, std::back_inserter(known));
  return known;
}

// Whole, on white.
void add_pictures(const Sources& sources, LoaderOptions loader, std::vector<Hit>& hits) {
  loader.preprocess = {.resize_mode = ResizeMode::kLongest, .fill_color = 255};
  std::unordered_multimap<int64_t, Hit*> wanted;
  for (Hit& hit : hits) wanted.emplace(hit.digest, &hit);
  const Sources found = choose(sources, [&](const Sample& sample) { return wanted.contains(sample.label); });
  std::ignore = for_each_image_batch(found, loader, "Drawing", [&](const Batch& batch) {
    for (int64_t i = 0; i < batch.size(); ++i) {
      for (auto [hit, end] = wanted.equal_range(batch.labels[i]); hit != end; ++hit)
        hit->second->picture = picture_in(batch, i);
    }
  });
}

}  // namespace

std::vector<Hit> search_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                               const TableOptions& table, const Query& query) {
  const Sources sources = open_images(addresses, table);
  const Runtime runtime = start_runtime(options.runtime);
  const ResolvedModel resolved = resolve_model(options.model);
  const fs::path file = cache_file(digest_of_model(resolved, runtime, options.loader.pixel_mode), addresses);
  const std::unique_ptr<Clip> model = load_clip(resolved, runtime);
  const at::NoGradGuard no_grad;
  const LoaderOptions loader = model->feeding(options.loader);
  const std::vector<float> wanted = embed_query(*model, query, loader);

  EmbeddingCache cache(file, model->config().embed_dim);
  std::vector<Hit> hits = score_all(*model, sources, loader, wanted, cache);
  std::unordered_set<int64_t> digests;
  for (const Hit& hit : hits) digests.insert(hit.digest);
  cache.keep_only(digests);

  // A table may name an image once for each of its captions.
  const auto place = [](const Hit& hit) { return std::pair<float, const std::string&>(-hit.score, hit.image); };
  std::ranges::sort(hits, {}, place);
  hits.erase(std::ranges::unique(hits, {}, place).begin(), hits.end());
  hits.resize(std::min<size_t>(hits.size(), query.top));
  if (query.wants_pictures) add_pictures(sources, options.loader, hits);
  return hits;
}

}  // namespace diptych
