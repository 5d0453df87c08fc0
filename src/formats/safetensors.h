#pragma once

#include "formats/value.h"
#include "io/file.h"

namespace diptych {

bool looks_like_safetensors(std::string_view bytes);

// A dict from names to tensors that view `file`. Nothing is copied.
Value read_safetensors(const MappedFile& file);

}  // namespace diptych
