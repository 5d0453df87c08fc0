#include <utility>

#include "base/bytes.h"
#include "base/unicode.h"
#include "formats/pickle.h"

namespace diptych {
namespace {

Value tuple_of(const std::vector<int64_t>& numbers) {
  return Value::List{.items = {numbers.begin(), numbers.end()}, .is_tuple = true};
}

class Pickler {
 public:
  Pickled run(const Value& root) && {
    emit(Opcode::kProtocol, uint8_t{2});
    write(root);
    emit(Opcode::kStop);
    return std::move(out_);
  }

  void operator()(std::monostate /*none*/) { emit(Opcode::kNone); }
  void operator()(const Value::Unread& object) { fail("cannot store a ", object.type); }
  void operator()(bool flag) { emit(flag ? Opcode::kTrue : Opcode::kFalse); }

  void operator()(int64_t number) {
    if (std::in_range<int32_t>(number)) {
      emit(Opcode::kInt32, static_cast<int32_t>(number));
    } else {
      emit(Opcode::kLong, uint8_t{sizeof(number)}, number);
    }
  }

  void operator()(double number) { emit(Opcode::kFloat, __builtin_bswap64(std::bit_cast<uint64_t>(number))); }

  void operator()(const std::string& text) {
    if (!is_utf8(text)) fail("cannot store '", text, "', which is not UTF-8");
    emit(Opcode::kUnicode, static_cast<uint32_t>(text.size()));
    out_.bytes += text;
  }

  void operator()(const Value::List& list) {
    if (!list.is_tuple) emit(Opcode::kEmptyList);
    emit(Opcode::kMark);
    for (const Value& item : list.items) write(item);
    emit(list.is_tuple ? Opcode::kTuple : Opcode::kAppends);
  }

  void operator()(const Value::Dict& dict) {
    emit(Opcode::kEmptyDict, Opcode::kMark);
    for (const Value::Entry& entry : dict) {
      write(entry.key);
      write(entry.value);
    }
    emit(Opcode::kSetItems);
  }

  // _rebuild_tensor_v2(('storage', type, key, 'cpu', count), offset, shape, strides, requires_grad, hooks)
  void operator()(const HostTensor& tensor) {
    global("torch._utils", "_rebuild_tensor_v2");
    emit(Opcode::kMark, Opcode::kMark);
    write("storage");
    global("torch", info(tensor.dtype).torch_storage);
    write(std::to_string(out_.storages.size()));
    write("cpu");
    write(int64_t{extent_in_bytes(tensor) / info(tensor.dtype).size});
    emit(Opcode::kTuple, Opcode::kPersistentId);
    write(int64_t{0});
    write(tuple_of(tensor.shape));
    write(tuple_of(tensor.strides));
    write(false);
    global("collections", "OrderedDict");
    emit(Opcode::kEmptyTuple, Opcode::kReduce, Opcode::kTuple, Opcode::kReduce);
    out_.storages.push_back(tensor);
  }

 private:
  template <class... Numbers>
  void emit(Numbers... numbers) {
    append_numbers(out_.bytes, numbers...);
  }

  void write(const Value& value) { std::visit(*this, value.content()); }

  void global(std::string_view module, std::string_view name) {
    emit(Opcode::kGlobal);
    out_.bytes += concat(module, '\n', name, '\n');
  }

  Pickled out_;
};

}  // namespace

Pickled write_pickle(const Value& value) { return Pickler().run(value); }

}  // namespace diptych
