#pragma once

#include <cstddef>
#include <functional>

#include "formats/value.h"

// The part of Python's pickle format that `torch.save` uses for plain containers and tensors. The bytes of tensors
// are kept outside the pickle, in numbered storages.
namespace diptych {

constexpr int kMaxPickleDepth = 64;
constexpr size_t kMaxPickleObjects = 4'000'000;

// Builds data and never runs anything. An object of any other class becomes a `Value::Unread`, and fails if it is all
// there is. A PyTorch module, scripted or not, becomes its state dict, with an unread entry for each of its parts. The
// tensors view what `storage` returns, and share `owner`.
Value read_pickle(std::string_view bytes, const std::function<std::string_view(const std::string& key)>& storage,
                  const std::shared_ptr<const void>& owner);

struct Pickled {
  std::string bytes;
  std::vector<std::string_view> storages;  // The key of each is its index.
};

// Writes what `torch.load(weights_only=True)` accepts.
Pickled write_pickle(const Value& value);

}  // namespace diptych
