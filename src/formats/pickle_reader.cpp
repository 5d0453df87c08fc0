#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/bytes.h"
#include "base/unicode.h"
#include "formats/pickle.h"

namespace diptych {
namespace {

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";

// A Python object while the pickle is being read. Objects refer to each other, even in cycles, and are changed after
// they are shared, so they live in an arena and become Values only at the end.
struct Object {
  enum class Kind : uint8_t { kLeaf, kList, kTuple, kDict, kGlobal, kStorage, kInstance };
  Kind kind = Kind::kLeaf;
  Value leaf;  // The dotted name of a global or of an instance's class; a storage as a tensor with no shape.
  std::vector<Object*> items;          // A dict's keys and values alternate.
  const Object* attributes = nullptr;  // Of an instance.
};
using Kind = Object::Kind;

[[noreturn]] void fail_malformed() { fail("the pickle is damaged"); }

const Object& item(const Object& container, size_t index) {
  if (index >= container.items.size()) fail_malformed();
  return *container.items[index];
}

const std::string& text(const Object& object) {
  if (!object.leaf.is<std::string>()) fail_malformed();
  return object.leaf.as<std::string>();
}

// Null unless it is a dict with that key.
const Object* entry_of(const Object* dict, std::string_view key) {
  for (size_t i = 0; dict != nullptr && dict->kind == Kind::kDict && i < dict->items.size(); i += 2) {
    if (dict->items[i]->leaf.is<std::string>() && text(*dict->items[i]) == key) return dict->items[i + 1];
  }
  return nullptr;
}

// The dicts in which a module has its tensors and its parts. None for any other object.
std::vector<const Object*> members_of(const Object& object) {
  const Object* own = object.attributes;
  if (object.kind != Kind::kInstance || own == nullptr || own->kind != Kind::kDict) return {};
  if (text(object).starts_with("__torch__.")) return {own};
  std::vector<const Object*> dicts{entry_of(own, "_parameters"), entry_of(own, "_buffers"), entry_of(own, "_modules")};
  std::erase_if(dicts, [](const Object* dict) { return dict == nullptr || dict->kind != Kind::kDict; });
  return dicts;
}

std::vector<int64_t> integers(const Object& tuple) {
  if (tuple.items.size() > kMaxPickleDepth) fail_malformed();
  std::vector<int64_t> numbers;
  numbers.reserve(tuple.items.size());
  for (const Object* number : tuple.items) numbers.push_back(number->leaf.as<int64_t>());
  return numbers;
}

// (storage, offset, shape, strides, ...)
HostTensor rebuild_tensor(const Object& arguments) {
  HostTensor tensor = item(arguments, 0).leaf.as<HostTensor>();
  const auto offset = static_cast<uint64_t>(item(arguments, 1).leaf.as<int64_t>());
  if (offset > tensor.bytes.size()) fail_malformed();
  tensor.shape = integers(item(arguments, 2));
  tensor.strides = integers(item(arguments, 3));
  tensor.bytes = ByteReader(tensor.bytes, offset * info(tensor.dtype).size).take(extent_in_bytes(tensor));
  return tensor;
}

// Older open_clip schedules left the learning rate as a NumPy scalar: (type, bytes).
Value numpy_scalar(const Object& arguments) {
  const std::string& type = text(item(arguments, 0));
  if (type != "f8" && type != "f4" && type != "i8") return Value::Unread{"numpy." + type};
  ByteReader bytes(text(item(arguments, 1)));
  if (type == "f8") return bytes.read<double>();
  if (type == "f4") return static_cast<double>(bytes.read<float>());
  return bytes.read<int64_t>();
}

// Protocol 2 has no bytes, and spells them as text with one character for each.
std::string latin1_bytes(const std::string& spelled) {
  const std::u32string codes = decode_utf8(spelled).value_or(U"");
  return {codes.begin(), codes.end()};
}

class Unpickler {
 public:
  using Storage = std::function<std::string_view(const std::string&)>;

  Unpickler(std::string_view bytes, Storage storage, std::shared_ptr<const void> owner)
      : reader_(bytes), storage_(std::move(storage)), owner_(std::move(owner)) {}

  Value run() {
    for (auto opcode = reader_.read<Opcode>(); opcode != Opcode::kStop; opcode = reader_.read<Opcode>()) {
      execute(opcode);
      if (stack_.size() + marks_.size() + memo_.size() > kMaxPickleObjects) fail_too_large();
    }
    Value root = to_value(*pop(), 0);
    if (root.is<Value::Unread>()) fail_not_data(root.as<Value::Unread>().type);
    return root;
  }

 private:
  void execute(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProtocol: reader_.take(1); break;
      case Opcode::kFrame: reader_.take(8); break;
      case Opcode::kMark: marks_.push_back(stack_.size()); break;
      case Opcode::kNone: push_leaf({}); break;
      case Opcode::kTrue: push_leaf(true); break;
      case Opcode::kFalse: push_leaf(false); break;
      case Opcode::kUInt8: push_leaf(int64_t{reader_.read<uint8_t>()}); break;
      case Opcode::kUInt16: push_leaf(int64_t{reader_.read<uint16_t>()}); break;
      case Opcode::kInt32: push_leaf(int64_t{reader_.read<int32_t>()}); break;
      case Opcode::kLong: push_leaf(read_long(reader_.read<uint8_t>())); break;
      case Opcode::kLongLong: push_leaf(read_long(reader_.read<uint32_t>())); break;
      case Opcode::kFloat: push_leaf(reader_.read_big_endian<double>()); break;
      case Opcode::kBytes64:
      case Opcode::kByteArray:
      case Opcode::kUnicode64: push_leaf(std::string(reader_.take(reader_.read<uint64_t>()))); break;
      case Opcode::kString:
      case Opcode::kBytes:
      case Opcode::kUnicode: push_leaf(std::string(reader_.take(reader_.read<uint32_t>()))); break;
      case Opcode::kShortBytes:
      case Opcode::kShortString:
      case Opcode::kShortUnicode: push_leaf(std::string(reader_.take(reader_.read<uint8_t>()))); break;
      case Opcode::kFrozenSet: push({.kind = Kind::kList, .items = pop_to_mark()}); break;
      case Opcode::kEmptySet:
      case Opcode::kEmptyList: push({.kind = Kind::kList}); break;
      case Opcode::kEmptyDict: push({.kind = Kind::kDict}); break;
      case Opcode::kEmptyTuple: push({.kind = Kind::kTuple}); break;
      case Opcode::kTuple1: push({.kind = Kind::kTuple, .items = pop(1)}); break;
      case Opcode::kTuple2: push({.kind = Kind::kTuple, .items = pop(2)}); break;
      case Opcode::kTuple3: push({.kind = Kind::kTuple, .items = pop(3)}); break;
      case Opcode::kTuple: push({.kind = Kind::kTuple, .items = pop_to_mark()}); break;
      case Opcode::kAppend: extend(Kind::kList, pop(1)); break;
      case Opcode::kAddItems:
      case Opcode::kAppends: extend(Kind::kList, pop_to_mark()); break;
      case Opcode::kSetItem: extend(Kind::kDict, pop(2)); break;
      case Opcode::kSetItems: extend(Kind::kDict, pop_to_mark()); break;
      case Opcode::kPut: remember(reader_.read<uint8_t>()); break;
      case Opcode::kLongPut: remember(reader_.read<uint32_t>()); break;
      case Opcode::kMemoize: remember(memo_.size()); break;
      case Opcode::kGet: recall(reader_.read<uint8_t>()); break;
      case Opcode::kLongGet: recall(reader_.read<uint32_t>()); break;
      case Opcode::kGlobal: push_global(read_line()); break;
      case Opcode::kStackGlobal: push_global(pop(2)); break;
      case Opcode::kPersistentId: push_storage(*pop()); break;
      case Opcode::kReduce: call(pop(2)); break;
      case Opcode::kNewObject: push_instance(*pop(2)[0]); break;
      case Opcode::kNewObjectWithKeywords: push_instance(*pop(3)[0]); break;
      case Opcode::kBuild: set_attributes(pop()); break;
      case Opcode::kPop: pop(); break;
      case Opcode::kPopMark: pop_to_mark(); break;
      default: fail("the pickle uses opcode ", static_cast<int>(opcode), ", which torch.save does not write");
    }
    // clang-format on
  }

  // The few callables that stand for data. None of them is called.
  void call(const std::vector<Object*>& operands) {
    const std::string& name = text(*operands[0]);
    const Object& arguments = *operands[1];
    if (name == "collections.OrderedDict" && arguments.items.empty()) {
      push({.kind = Kind::kDict});
    } else if (name == kRebuildTensor && item(arguments, 0).kind == Kind::kStorage) {
      push_leaf(rebuild_tensor(arguments));
    } else if (name == "torch._tensor._rebuild_from_type_v2" && text(item(arguments, 0)) == kRebuildTensor &&
               item(item(arguments, 2), 0).kind == Kind::kStorage) {
      push_leaf(rebuild_tensor(item(arguments, 2)));  // A tensor with attributes.
    } else if ((name.starts_with("torch._utils._rebuild_parameter") || name == "numpy.dtype") &&
               item(arguments, 0).kind == Kind::kLeaf) {
      push_leaf(charged(item(arguments, 0).leaf));
    } else if (name == "numpy.core.multiarray.scalar" || name == "numpy._core.multiarray.scalar") {
      push_leaf(numpy_scalar(arguments));
    } else if (name == "_codecs.encode") {
      push_leaf(latin1_bytes(charged(item(arguments, 0).leaf).as<std::string>()));
    } else {
      push_instance(*operands[0]);
    }
  }

  void push_instance(const Object& type) { push({.kind = Kind::kInstance, .leaf = charged(text(type))}); }
  void set_attributes(const Object* attributes) { top()->attributes = attributes; }

  // ('storage', type, key, device, count)
  void push_storage(const Object& id) {
    const std::string& type = text(item(id, 1));
    const auto* found = std::ranges::find(kDTypes, type, [](auto& t) { return concat("torch.", t.torch_storage); });
    if (found == kDTypes.end()) {
      push_instance(item(id, 1));
      return;
    }
    const HostTensor whole{.dtype = found->dtype, .bytes = storage_(text(item(id, 2))), .owner = owner_};
    push({.kind = Kind::kStorage, .leaf = whole});
  }

  void push_global(const std::string& module) { push({.kind = Kind::kGlobal, .leaf = module + "." + read_line()}); }
  void push_global(const std::vector<Object*>& parts) {
    push({.kind = Kind::kGlobal, .leaf = charged(text(*parts[0]) + "." + text(*parts[1]))});
  }

  std::string read_line() {
    const std::string line(reader_.take(reader_.rest().find('\n')));
    reader_.take(1);
    return line;
  }

  // The state of a random generator has longer ones.
  Value read_long(size_t size) {
    std::string bytes(reader_.take(size));
    if (bytes.size() > sizeof(int64_t)) return Value::Unread{"an integer of more than 64 bits"};
    bytes.resize(sizeof(int64_t), !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xFF' : '\0');
    return ByteReader(bytes).read<int64_t>();
  }

  void push(Object object) {
    charge(1);
    stack_.push_back(&arena_.emplace_back(std::move(object)));
  }
  void push_leaf(Value value) { push({.leaf = std::move(value)}); }

  Object* top() const {
    if (stack_.empty()) fail_malformed();
    return stack_.back();
  }
  Object* pop() { return pop(1)[0]; }
  std::vector<Object*> pop(size_t count) {
    if (count > stack_.size()) fail_malformed();
    std::vector<Object*> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }
  std::vector<Object*> pop_to_mark() {
    if (marks_.empty()) fail_malformed();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  // An instance that is given items is of a subclass of dict or list, and is read as one.
  void extend(Kind kind, const std::vector<Object*>& items) {
    if (top()->kind == Kind::kInstance) top()->kind = kind;
    if (top()->kind != kind || (kind == Kind::kDict && items.size() % 2 != 0)) fail_malformed();
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  void remember(size_t key) { memo_[key] = top(); }
  void recall(size_t key) {
    if (!memo_.contains(key)) fail_malformed();
    stack_.push_back(memo_[key]);
  }

  // Shared objects are copied, so a small pickle could otherwise unfold into a huge value.
  void charge(size_t objects) {
    spent_ += objects;
    if (spent_ > kMaxPickleObjects) fail_too_large();
  }
  Value charged(Value leaf) {
    if (leaf.is<std::string>()) charge(leaf.as<std::string>().size() / sizeof(Object));
    return leaf;
  }

  void descend(int depth) {
    charge(1);
    if (depth > kMaxPickleDepth) fail("the pickle is nested more than ", kMaxPickleDepth, " levels deep");
  }

  Value unread(const Object& object) { return Value::Unread{charged(object.leaf).as<std::string>()}; }

  void add_members(const Object& module, const std::string& prefix, int depth, Value::Dict& state) {
    for (const Object* dict : members_of(module)) {
      for (size_t i = 0; i < dict->items.size(); i += 2) {
        descend(depth);
        const Object& member = *dict->items[i + 1];
        const Value name = charged(prefix + text(*dict->items[i]));
        if (member.kind == Kind::kLeaf && member.leaf.is<HostTensor>()) state.push_back({name, member.leaf});
        if (member.kind != Kind::kInstance) continue;
        state.push_back({name, unread(member)});
        add_members(member, name.as<std::string>() + ".", depth + 1, state);
      }
    }
  }

  Value to_value(const Object& object, int depth) {
    descend(depth);
    if (object.kind == Kind::kLeaf) return charged(object.leaf);
    if (object.kind == Kind::kStorage) return Value::Unread{"a bare storage"};
    if (object.kind == Kind::kGlobal || object.kind == Kind::kInstance) {
      Value::Dict state;
      add_members(object, "", depth + 1, state);
      return state.empty() ? unread(object) : state;
    }
    // The containers of a config library may hold their parents.
    const bool is_subclass = object.leaf.is<std::string>();
    if (is_subclass && !open_subclasses_.insert(&object).second) return unread(object);
    Value container = items_of(object, depth);
    open_subclasses_.erase(&object);
    return container;
  }

  Value items_of(const Object& object, int depth) {
    if (object.kind == Kind::kDict) {
      Value::Dict dict;
      for (size_t i = 0; i < object.items.size(); i += 2) {
        dict.push_back({to_value(*object.items[i], depth + 1), to_value(*object.items[i + 1], depth + 1)});
      }
      return dict;
    }
    Value::List list{.is_tuple = object.kind == Kind::kTuple};
    for (const Object* element : object.items) list.items.push_back(to_value(*element, depth + 1));
    return list;
  }

  [[noreturn]] static void fail_not_data(const std::string& name) {
    fail("the file asks for ", name, ", and only plain containers and tensors are read. Save the state_dict instead.");
  }
  [[noreturn]] static void fail_too_large() { fail("the pickle holds more than ", kMaxPickleObjects, " objects"); }

  ByteReader reader_;
  Storage storage_;
  std::shared_ptr<const void> owner_;
  std::deque<Object> arena_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, Object*> memo_;
  std::unordered_set<const Object*> open_subclasses_;
  size_t spent_ = 0;
};

}  // namespace

Value read_pickle(std::string_view bytes, const std::function<std::string_view(const std::string& key)>& storage,
                  const std::shared_ptr<const void>& owner) {
  return Unpickler(bytes, storage, owner).run();
}

}  // namespace diptych
