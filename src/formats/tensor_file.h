#pragma once

#include <map>

#include "formats/pickle.h"
#include "io/file.h"

namespace diptych {

// Checking the tensors of a `torch.save` file against their checksums reads all of it.
enum class Verify : uint8_t { kEverything, kAllButTensors };

// Reads a safetensors, a `torch.save` or a TorchScript file, recognised by its content. The tensors view the mapped
// file.
Value read_tensor_file(const fs::path& path, Verify verify = Verify::kEverything);

// Writes `value` as `torch.save` does, atomically.
void write_torch_file(const fs::path& path, const Value& value);

// The same into an open file, with the bytes of each storage in turn from `next_storage`.
void write_torch_archive(File& file, const Pickled& pickled, const std::function<HostTensor()>& next_storage);

bool looks_like_safetensors(std::string_view bytes);

// A dict from names to tensors that view `file`. Nothing is copied.
Value read_safetensors(const MappedFile& file);

// Writes contiguous tensors, atomically.
void write_safetensors(const fs::path& path, const std::map<std::string, HostTensor>& tensors);

}  // namespace diptych
