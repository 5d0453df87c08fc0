#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/json.h"
#include "formats/tensor_file.h"

namespace diptych {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

HostTensor read_tensor(const Json& entry, std::string_view data) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kDTypes, type_name, &DTypeInfo::safetensors_name);
  if (type == kDTypes.end()) fail("its type ", type_name, " is not supported");
  HostTensor tensor{.dtype = type->dtype, .shape = entry.at("shape").get<std::vector<int64_t>>()};
  tensor.strides = contiguous_strides(tensor.shape);
  const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (end - begin != static_cast<uint64_t>(extent_in_bytes(tensor))) fail("its size does not match its shape");
  tensor.bytes = ByteReader(data, begin).take(end - begin);
  return tensor;
}

}  // namespace

bool looks_like_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[8] == '{' && ByteReader(bytes).read<uint64_t>() <= kMaxHeaderBytes;
}

Value read_safetensors(const MappedFile& file) {
  ByteReader reader(file.bytes);
  const Json header = parse_json(reader.take(reader.read<uint64_t>()));
  Value::Dict tensors;
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") continue;
    HostTensor tensor = in_context("tensor " + entry.key(), [&] { return read_tensor(entry.value(), reader.rest()); });
    tensor.owner = file.owner;
    tensors.push_back({entry.key(), std::move(tensor)});
  }
  return tensors;
}

void write_safetensors(const fs::path& path, const std::map<std::string, HostTensor>& tensors) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  std::vector<std::string_view> parts;
  size_t end = 0;
  for (const int64_t width : {8, 4, 2, 1}) {  // The widest types go first, which aligns them all.
    for (const auto& [name, tensor] : tensors) {
      if (info(tensor.dtype).size != width) continue;
      header[name] = {{"dtype", info(tensor.dtype).safetensors_name},
                      {"shape", tensor.shape},
                      {"data_offsets", {end, end + tensor.bytes.size()}}};
      end += parts.emplace_back(tensor.bytes).size();
    }
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  std::string start;
  append_numbers(start, uint64_t{text.size()});
  AtomicFile out(path);
  out.file().write(start + text);
  for (const std::string_view part : parts) out.file().write(part);
  out.commit();
}

}  // namespace diptych
