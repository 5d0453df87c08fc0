#pragma once

#include <vector>

#include "base/strings.h"
#include "data/source.h"
#include "io/file.h"

namespace diptych {

bool is_folder(const fs::path& path);

// Whether it is the name of a folder of thumbnails, of a bin or the like, such as `@eaDir`.
bool is_system_folder(std::string_view name);

// Whether a file ending, in lower case and without its dot, is that of a picture.
bool is_image_ending(std::string_view ending);
bool has_image_ending(const fs::path& path);

// The files in a folder and below it, sorted by path. Hidden ones, system folders and named pipes are passed over.
struct FolderListing {
  std::string folder;
  std::vector<std::string> images, others;
};
FolderListing list_folder(const fs::path& folder);
FolderListing list_folder_of_images(const fs::path& folder);  // Fails if it has none.
std::vector<Sample> list_images(const fs::path& folder, int64_t label = -1);

// The paths of the files inside it, relative to it. Empty if a picture is among them.
Strings list_folder_without_images(const fs::path& folder);

// Each picture `X.jpg` with the text of `X.jpg.txt` or `X.txt`, if any. A text that cannot be read is a `read_error`.
// One in another encoding is an error, since it is seldom alone, unless the caller `reports_flaws`.
std::vector<Sample> with_captions(const FolderListing& listing, const std::string& encoding,
                                  bool reports_flaws = false);
bool lacks_caption(const Sample& sample);
bool has_caption_files(const FolderListing& listing);

// Those that have a caption. The others are counted in a warning.
std::unique_ptr<Source> open_captioned_folder(const FolderListing& listing, const std::string& encoding);

bool has_shard_ending(const std::string& name);

// The tar files of a folder that has neither pictures nor folders in it. Empty for anything else.
std::vector<std::string> list_shards(const fs::path& folder);

// The names of the folders in `root`, sorted.
Strings list_subfolders(const fs::path& root);

// The same, with one for each class. Fails if there are none.
std::vector<std::string> list_class_folders(const fs::path& root);

// The pictures of `root / folders[i]`, labelled `labels[i]`.
std::unique_ptr<Source> open_class_folders(const fs::path& root, const std::vector<std::string>& folders,
                                           const std::vector<int64_t>& labels);

}  // namespace diptych
