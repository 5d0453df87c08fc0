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
  std::vector<HostTensor> storages;  // The key of each is its index.
};

// Writes what `torch.load(weights_only=True)` accepts.
Pickled write_pickle(const Value& value);

enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBytes = 'B',
  kShortBytes = 'C',
  kFloat = 'G',
  kInt32 = 'J',
  kUInt8 = 'K',
  kUInt16 = 'M',
  kNone = 'N',
  kPersistentId = 'Q',
  kReduce = 'R',
  kString = 'T',
  kShortString = 'U',
  kUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kGet = 'h',
  kLongGet = 'j',
  kPut = 'q',
  kLongPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProtocol = 0x80,
  kNewObject = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong = 0x8a,
  kLongLong = 0x8b,
  kShortUnicode = 0x8c,
  kUnicode64 = 0x8d,
  kBytes64 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjectWithKeywords = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray = 0x96,
};

}  // namespace diptych
