#pragma once

#include <map>
#include <variant>

#include "formats/host_tensor.h"
#include "io/file.h"

namespace diptych::onnx {

using Shape = std::vector<int64_t>;
using Attributes = std::map<std::string, std::variant<int64_t, float, Shape>>;

// ONNX's number for a type.
int64_t type_number(DType dtype);

// Builds an ONNX model of opset 17. Values are known by the names that these functions return.
class Graph {
 public:
  // A protocol buffer ends at 2 GB.
  static constexpr uint64_t kMostBytesInside = 2'000'000'000;

  // The `shape` of an input or an output is that of one sample. A free batch size comes before it.
  std::string input(const std::string& name, DType dtype, const Shape& shape);
  void output(const std::string& name, const std::string& value, const Shape& shape);

  // The tensor must be contiguous, or have a `fetch` that makes it so.
  std::string constant(HostTensor tensor);
  std::string integers(const Shape& values);

  std::string node(const std::string& type, const std::vector<std::string>& inputs, const Attributes& attributes = {});

  // Weights of over `most_bytes_inside` go to a second file, whose name ends in `.data`.
  void write(const fs::path& path, uint64_t most_bytes_inside = kMostBytesInside) const;

 private:
  std::string fields_;  // Of the GraphProto, but for its constants.
  std::vector<HostTensor> constants_;
  std::map<Shape, std::string> known_integers_;
  int64_t nodes_ = 0;
};

}  // namespace diptych::onnx
