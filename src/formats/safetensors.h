#pragma once

#include <map>

#include "formats/value.h"
#include "io/file.h"

namespace diptych {

bool looks_like_safetensors(std::string_view bytes);

// A dict from names to tensors that view `file`. Nothing is copied.
Value read_safetensors(const MappedFile& file);

// Writes contiguous tensors, atomically.
void write_safetensors(const fs::path& path, const std::map<std::string, HostTensor>& tensors);

}  // namespace diptych
