#pragma once

#include <vector>

#include "data/source.h"
#include "io/file.h"

namespace diptych {

// Whether a file ending, in lower case and without its dot, is that of a picture.
bool is_image_ending(std::string_view ending);

// The pictures in `folder` and below it, sorted by path. Hidden files and folders are passed over.
std::vector<Sample> list_images(const fs::path& folder, int64_t label = -1);

// The names of the folders in `root`, sorted: one for each class.
std::vector<std::string> list_class_folders(const fs::path& root);

// The pictures of `root / folders[i]`, labelled `labels[i]`.
std::unique_ptr<Source> open_class_folders(const fs::path& root, const std::vector<std::string>& folders,
                                           const std::vector<int64_t>& labels);

}  // namespace diptych
