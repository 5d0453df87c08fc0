#pragma once

#include <functional>
#include <optional>
#include <string>

namespace diptych {

// The bytes of a file of a model's folder. Empty if it has none of that name.
using ReadFile = std::function<std::optional<std::string>(const std::string& name)>;

// Fails, naming the file and the difference, unless the tokenizer that Transformers has saved there is CLIP's own.
void check_is_clip_tokenizer(const ReadFile& read);

}  // namespace diptych
