#include "formats/onnx.h"

#include <numeric>

#include "base/protobuf.h"

// The numbers of the fields are those of onnx.proto.
namespace diptych::onnx {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

// Runtimes read shapes and axes as they load a graph, so those stay inside it.
constexpr uint64_t kSmallestOutside = 1024;

std::string constant_name(size_t index) { return concat("constant_", index); }

uint64_t bytes_in(const HostTensor& tensor) {
  return std::reduce(tensor.shape.begin(), tensor.shape.end(), info(tensor.dtype).size, std::multiplies());
}

// What stands before a field's content.
std::string field_head(uint64_t number, uint64_t size) {
  return protobuf::varint(number << 3 | 2) + protobuf::varint(size);
}

std::string value_info(const std::string& name, DType dtype, const Shape& shape) {
  std::string dimensions = bytes_field(1, bytes_field(2, "batch"));
  for (const int64_t size : shape) dimensions += bytes_field(1, integer_field(1, size));
  const std::string type = integer_field(1, type_number(dtype)) + bytes_field(2, dimensions);
  return bytes_field(1, name) + bytes_field(2, bytes_field(1, type));
}

std::string attribute_value(float value) { return protobuf::real_field(2, value) + integer_field(20, 1); }
std::string attribute_value(int64_t value) { return integer_field(3, value) + integer_field(20, 2); }

std::string attribute_value(const Shape& values) {
  std::string fields;
  for (const int64_t value : values) fields += integer_field(8, value);
  return fields + integer_field(20, 7);
}

std::string node_field(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                       const Attributes& attributes) {
  std::string fields;
  for (const std::string& input : inputs) fields += bytes_field(1, input);
  fields += bytes_field(2, output) + bytes_field(3, output) + bytes_field(4, type);
  for (const auto& [name, value] : attributes)
    fields += bytes_field(5, bytes_field(1, name) + std::visit([](auto& v) { return attribute_value(v); }, value));
  return bytes_field(1, fields);
}

std::string place_outside(const fs::path& file, uint64_t offset, uint64_t length) {
  const auto entry = [](const char* key, const std::string& value) {
    return bytes_field(13, bytes_field(1, key) + bytes_field(2, value));
  };
  return entry("location", file.filename()) + entry("offset", std::to_string(offset)) +
         entry("length", std::to_string(length)) + integer_field(14, 1);
}

}  // namespace

int64_t type_number(DType dtype) {
  constexpr std::array<int64_t, kDTypes.size()> kNumbers{1, 11, 10, 16, 7, 6, 5, 3, 2, 9};
  return kNumbers[static_cast<size_t>(dtype)];
}

std::string Graph::input(const std::string& name, DType dtype, const Shape& shape) {
  fields_ += bytes_field(11, value_info(name, dtype, shape));
  return name;
}

void Graph::output(const std::string& name, const std::string& value, const Shape& shape) {
  fields_ += node_field("Identity", {value}, name, {}) + bytes_field(12, value_info(name, DType::kFloat32, shape));
}

std::string Graph::constant(HostTensor tensor) {
  constants_.push_back(std::move(tensor));
  return constant_name(constants_.size() - 1);
}

std::string Graph::integers(const Shape& values) {
  const auto [known, is_new] = known_integers_.try_emplace(values);
  const Shape& kept = known->first;
  if (is_new) {
    known->second = constant({.dtype = DType::kInt64,
                              .shape = {std::ssize(kept)},
                              .bytes = {reinterpret_cast<const char*>(kept.data()), kept.size() * sizeof(int64_t)}});
  }
  return known->second;
}

std::string Graph::node(const std::string& type, const std::vector<std::string>& inputs, const Attributes& attributes) {
  const std::string name = concat(type, "_", nodes_++);
  fields_ += node_field(type, inputs, name, attributes);
  return name;
}

// Every size is known beforehand, so only one constant is in memory at a time.
void Graph::write(const fs::path& path, uint64_t most_bytes_inside) const {
  constexpr uint64_t kIrVersion = 8, kOpset = 17;
  const fs::path data_path = path.string() + ".data";
  const bool is_large = std::transform_reduce(constants_.begin(), constants_.end(), fields_.size(), std::plus(),
                                              bytes_in) > most_bytes_inside;
  const auto lies_outside = [&](const HostTensor& tensor) { return is_large && bytes_in(tensor) >= kSmallestOutside; };

  const std::string start = bytes_field(2, "diptych") + fields_;
  std::vector<std::string> heads;
  uint64_t inside = start.size(), outside = 0;
  for (const HostTensor& tensor : constants_) {
    std::string head = bytes_field(8, constant_name(heads.size())) + integer_field(2, type_number(tensor.dtype));
    for (const int64_t size : tensor.shape) head += integer_field(1, size);
    const uint64_t bytes = bytes_in(tensor), following = lies_outside(tensor) ? 0 : bytes;
    head += lies_outside(tensor) ? place_outside(data_path, outside, bytes) : field_head(9, bytes);
    heads.push_back(field_head(5, head.size() + following) + head);
    inside += heads.back().size() + following;
    outside += bytes - following;
  }

  AtomicFile model(path);
  const std::unique_ptr<AtomicFile> data = is_large ? std::make_unique<AtomicFile>(data_path) : nullptr;
  model.file().write(integer_field(1, kIrVersion) + bytes_field(2, "diptych") + bytes_field(3, DIPTYCH_VERSION) +
                     bytes_field(8, integer_field(2, kOpset)) + field_head(7, inside) + start);
  for (size_t i = 0; i < constants_.size(); ++i) {
    model.file().write(heads[i]);
    (lies_outside(constants_[i]) ? *data : model).file().write(constants_[i].fetched().bytes);
  }
  if (data) data->commit();
  model.commit();
}

}  // namespace diptych::onnx
