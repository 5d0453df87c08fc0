#include "eval/neighbours.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <cmath>

#include "base/log.h"
#include "base/progress.h"
#include "base/random.h"
#include "device/transfer.h"

#ifndef DIPTYCH_NO_FAISS
#include <faiss/Clustering.h>
#include <faiss/IndexFlat.h>
#endif

namespace diptych {
namespace {

constexpr int64_t kNeighbours = 16 + 1;  // A row finds itself too.

using TakePair = std::function<void(int64_t, int64_t)>;

using Places = std::vector<int64_t>;

// The best neighbours that each of the chosen rows has met so far.
class Nearest {
 public:
  Nearest(const at::Tensor& rows, std::span<const int64_t> chosen)
      : rows_(rows),
        chosen_(to_device(chosen, at::kCPU)),
        products_(at::full({std::ssize(chosen), kNeighbours}, -INFINITY, at::kFloat)),
        neighbours_(at::full(products_.sizes(), -1, at::kLong)) {}

  int64_t size() const { return chosen_.size(0); }
  at::Tensor rows_at(const at::Tensor& places) const { return rows_.index_select(0, chosen_.index_select(0, places)); }

  // Compares each query with each candidate. No two may have met before.
  void meet(const at::Tensor& queries, const at::Tensor& candidates,
            const std::function<void(int64_t queries)>& on_progress) {
    constexpr int64_t kProductsAtOnce = 1 << 24;
    const at::Tensor others = rows_at(candidates).t();
    for (const at::Tensor& part : queries.split(std::max<int64_t>(1, kProductsAtOnce / candidates.size(0)))) {
      const auto [products, found] = rows_at(part).mm(others).topk(std::min(kNeighbours, candidates.size(0)), 1);
      const auto [best, kept] = at::cat({products_.index_select(0, part), products}, 1).topk(kNeighbours, 1);
      neighbours_.index_copy_(0, part,
                              at::cat({neighbours_.index_select(0, part), candidates.take(found)}, 1).gather(1, kept));
      products_.index_copy_(0, part, best);
      on_progress(part.size(0));
    }
  }

  void take_close(float least, const TakePair& take) const {
    const auto product = products_.accessor<float, 2>();
    const auto neighbour = neighbours_.accessor<int64_t, 2>();
    for (int64_t i = 0; i < size(); ++i) {
      for (int64_t k = 0; k < kNeighbours && product[i][k] >= least; ++k) {
        if (neighbour[i][k] != i) take(i, neighbour[i][k]);
      }
    }
  }

 private:
  at::Tensor rows_, chosen_, products_, neighbours_;
};

void compare_all_pairs(Nearest& nearest) {
  Progress progress("Comparing", nearest.size(), "images");
  int64_t done = 0;
  const at::Tensor all = at::arange(nearest.size());
  nearest.meet(all, all, [&](int64_t queries) { progress.set(done += queries); });
}

#ifndef DIPTYCH_NO_FAISS

// A copy lies in its original's list or in one of the next few. Faiss makes the lists and chooses among them. Its own
// scan takes a query at a time, and is many times slower than one matrix product for all queries of a list.
void search_inverted_lists(Nearest& nearest) {
  constexpr int64_t kListsProbed = 8, kTrainingRowsPerList = 24, kRowsAtOnce = 8192;
  const int64_t count = nearest.size(), lists = std::lround(4 * std::sqrt(count));
  const std::vector<size_t> order = Random(Draw::kRowOrder, {}).permutation(count);
  const Places drawn(order.begin(), order.begin() + std::min(count, lists * kTrainingRowsPerList));
  const at::Tensor sample = nearest.rows_at(to_device(drawn, at::kCPU));
  log::info("Clustering ", drawn.size(), " of ", count, " embeddings");
  faiss::IndexFlatIP centres(sample.size(1));
  faiss::Clustering clustering(centres.d, static_cast<int>(lists));
  clustering.niter = 10;  // As for Faiss's own inverted lists.
  clustering.spherical = true;
  clustering.min_points_per_centroid = 1;
  clustering.train(sample.size(0), sample.const_data_ptr<float>(), centres);

  std::vector<Places> members(lists), visitors(lists);
  Progress indexing("Indexing", count, "images");
  for (int64_t first = 0; first < count; indexing.set(first += kRowsAtOnce)) {
    const at::Tensor part = nearest.rows_at(at::arange(first, std::min(count, first + kRowsAtOnce)));
    Places closest(part.size(0) * kListsProbed);
    centres.assign(part.size(0), part.const_data_ptr<float>(), closest.data(), kListsProbed);
    for (int64_t i = 0; i < std::ssize(closest); ++i) {
      if (i % kListsProbed == 0) members.at(closest[i]).push_back(first + i / kListsProbed);
      visitors.at(closest[i]).push_back(first + i / kListsProbed);
    }
  }
  Progress comparing("Comparing", count, "images");
  for (int64_t list = 0, done = 0; list < lists; ++list) {
    if (members[list].empty()) continue;
    nearest.meet(to_device(visitors[list], at::kCPU), to_device(members[list], at::kCPU),
                 [&](int64_t queries) { comparing.set((done += queries) / kListsProbed); });
  }
}

#else

void search_inverted_lists(Nearest& nearest) {
  log::warning("This program was built without Faiss, so it compares all pairs of the ", nearest.size(),
               " images. `make install` has Faiss.");
  compare_all_pairs(nearest);
}

#endif

}  // namespace

void for_each_close_pair(const at::Tensor& rows, std::span<const int64_t> chosen, float least, const TakePair& take) {
  at::init_num_threads();  // This may be a new thread, and Faiss uses its OpenMP.
  Nearest nearest(rows, chosen);
  nearest.size() > kMostRowsComparedExactly ? search_inverted_lists(nearest) : compare_all_pairs(nearest);
  nearest.take_close(least, take);
}

}  // namespace diptych
