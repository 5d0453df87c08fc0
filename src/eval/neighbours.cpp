#include "eval/neighbours.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <numeric>

#include "base/log.h"
#include "base/progress.h"
#include "base/random.h"
#include "device/transfer.h"

#ifndef DIPTYCH_NO_FAISS
#include <faiss/IndexFlat.h>
#include <faiss/IndexIVFFlat.h>
#endif

namespace diptych {
namespace {

constexpr int64_t kNeighbours = 16 + 1;  // A row finds itself too.

using TakePair = std::function<void(int64_t, int64_t)>;

at::Tensor gathered(const at::Tensor& rows, std::span<const int64_t> chosen) {
  return rows.index_select(0, to_device(chosen, at::kCPU));
}

// Row i of the two matrices is for `queries[i]`.
void take_close(std::span<const int64_t> queries, const at::Tensor& cosines, const at::Tensor& neighbours, float least,
                const TakePair& take) {
  const auto cosine = cosines.accessor<float, 2>();
  const auto neighbour = neighbours.accessor<int64_t, 2>();
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    for (int64_t k = 0; k < cosines.size(1) && cosine[i][k] >= least && neighbour[i][k] >= 0; ++k) {
      if (neighbour[i][k] != queries[i]) take(queries[i], neighbour[i][k]);
    }
  }
}

void compare_all_pairs(const at::Tensor& rows, float least, const TakePair& take) {
  constexpr int64_t kProductsAtOnce = 1 << 25;
  const int64_t count = rows.size(0), step = std::max<int64_t>(1, kProductsAtOnce / count);
  Progress progress("Comparing", count, "images");
  for (int64_t first = 0; first < count; progress.set(first += step)) {
    std::vector<int64_t> queries(std::min(step, count - first));
    std::iota(queries.begin(), queries.end(), first);
    const auto [cosines, neighbours] =
        rows.narrow(0, first, std::ssize(queries)).mm(rows.t()).topk(std::min(kNeighbours, count));
    take_close(queries, cosines, neighbours, least, take);
  }
}

#ifndef DIPTYCH_NO_FAISS

// A copy lies in its original's list or in one of the next few. With 4 sqrt(n) lists, choosing among them costs about
// as much as scanning those.
void search_inverted_lists(const at::Tensor& rows, std::span<const int64_t> chosen, float least, const TakePair& take) {
  constexpr int64_t kListsProbed = 8, kTrainingRowsPerList = 24, kRowsAtOnce = 8192;
  const int64_t count = std::ssize(chosen), width = rows.size(1);
  const int64_t lists =
      std::clamp<int64_t>(std::lround(4 * std::sqrt(count)), 1, std::max<int64_t>(1, count / kTrainingRowsPerList));
  faiss::IndexFlatIP centres(width);
  faiss::IndexIVFFlat index(&centres, width, lists, faiss::METRIC_INNER_PRODUCT);
  index.nprobe = kListsProbed;
  index.cp.min_points_per_centroid = 1;
  {
    std::vector<int64_t> sample;
    for (const size_t i : Random(Draw::kRowOrder, {}).permutation(count)) sample.push_back(chosen[i]);
    sample.resize(std::min(count, lists * kTrainingRowsPerList));
    log::info("Clustering ", sample.size(), " of ", count, " embeddings");
    index.train(std::ssize(sample), gathered(rows, sample).const_data_ptr<float>());
  }
  {
    Progress progress("Indexing", count, "images");
    for (int64_t first = 0; first < count; progress.set(first += kRowsAtOnce)) {
      const std::span part = chosen.subspan(first, std::min(kRowsAtOnce, count - first));
      index.add(std::ssize(part), gathered(rows, part).const_data_ptr<float>());
    }
  }
  // List by list, so that neighbouring queries scan what is in the cache.
  std::vector<int64_t> order;
  for (int64_t list = 0; list < lists; ++list)
    std::copy_n(index.invlists->get_ids(list), index.invlists->list_size(list), std::back_inserter(order));
  Progress progress("Comparing", count, "images");
  for (int64_t first = 0; first < count; progress.set(first += kRowsAtOnce)) {
    const std::span queries = std::span(order).subspan(first, std::min(kRowsAtOnce, count - first));
    std::vector<int64_t> own_rows;
    for (const int64_t query : queries) own_rows.push_back(chosen[query]);
    const at::Tensor cosines = at::empty({std::ssize(queries), kNeighbours}, at::kFloat),
                     neighbours = at::empty(cosines.sizes(), at::kLong);
    index.search(std::ssize(queries), gathered(rows, own_rows).const_data_ptr<float>(), kNeighbours,
                 cosines.data_ptr<float>(), neighbours.data_ptr<int64_t>());
    take_close(queries, cosines, neighbours, least, take);
  }
}

#else

void search_inverted_lists(const at::Tensor& rows, std::span<const int64_t> chosen, float least, const TakePair& take) {
  log::warning("This program was built without Faiss, so it compares all pairs of the ", chosen.size(),
               " images. `make install` has Faiss.");
  compare_all_pairs(gathered(rows, chosen), least, take);
}

#endif

}  // namespace

void for_each_close_pair(const at::Tensor& rows, std::span<const int64_t> chosen, float least, const TakePair& take) {
  at::init_num_threads();  // This may be a new thread, and Faiss uses its OpenMP.
  if (std::ssize(chosen) > kMostRowsComparedExactly) {
    search_inverted_lists(rows, chosen, least, take);
  } else {
    compare_all_pairs(gathered(rows, chosen), least, take);
  }
}

}  // namespace diptych
