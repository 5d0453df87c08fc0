#include "text/prefix_tree.h"

#include <algorithm>
#include <numeric>

namespace diptych {

PrefixTree share_prefixes(const PackedTokens& captions) {
  PrefixTree tree{.order = std::vector<int64_t>(captions.size())};
  std::iota(tree.order.begin(), tree.order.end(), 0);
  // In sorted order, no earlier caption has more in common with one than the caption just before it.
  std::ranges::stable_sort(
      tree.order, [&](int64_t a, int64_t b) { return std::ranges::lexicographical_compare(captions[a], captions[b]); });
  std::span<const int32_t> previous;
  std::vector<int32_t> path;
  for (const int64_t index : tree.order) {
    const std::span<const int32_t> caption = captions[index];
    path.resize(std::ranges::mismatch(caption.first(caption.size() - 1), previous).in1 - caption.begin());
    tree.own.push_back(caption.subspan(path.size()));
    while (path.size() < caption.size()) {
      tree.positions.push_back(static_cast<int32_t>(path.size()));
      path.push_back(static_cast<int32_t>(tree.positions.size() - 1));
    }
    tree.paths.push_back(path);
    previous = caption;
  }
  return tree;
}

}  // namespace diptych
