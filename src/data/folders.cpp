#include "data/folders.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/indexed_source.h"
#include "image/decode.h"

namespace diptych {
namespace {

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  if (error) fail("cannot open the folder ", folder.string(), ": ", error.message());
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : listing) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry);
  }
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

bool is_picture(const fs::directory_entry& entry) {
  const std::string ending = ascii_lower(entry.path().extension().string());
  if (!ending.empty() && is_image_ending(ending.substr(1))) return true;
  // Captions and metadata often lie beside every picture, and are not worth opening.
  if (std::error_code ignored; ending == ".txt" || ending == ".json" || !entry.is_regular_file(ignored)) return false;
  std::array<char, kSignatureBytes> start{};
  return has_image_signature({start.data(), File(entry.path()).read(start.data(), start.size())});
}

// `ancestors` are the real paths of the folders above, by which a link that leads in a circle is known.
void collect_images(const fs::path& folder, std::vector<fs::path> ancestors, std::vector<std::string>& paths) {
  const std::vector<fs::directory_entry> entries = visible_entries(folder);
  const fs::path real = fs::canonical(folder);
  if (std::ranges::count(ancestors, real) > 0) return;
  ancestors.push_back(real);
  for (const fs::directory_entry& entry : entries) {
    if (is_folder(entry)) {
      collect_images(entry.path(), ancestors, paths);
    } else if (is_picture(entry)) {
      paths.push_back(entry.path().string());
    }
  }
}

}  // namespace

bool is_image_ending(std::string_view ending) {
  // Formats that cannot be decoded count too, so that such a picture is named in an error and not left out.
  constexpr std::array<std::string_view, 14> kEndings{"jpg", "jpeg", "jfif", "png",  "webp", "gif", "bmp",
                                                      "tif", "tiff", "avif", "heic", "heif", "ppm", "pgm"};
  return std::ranges::count(kEndings, ending) > 0;
}

std::vector<Sample> list_images(const fs::path& folder, int64_t label) {
  std::vector<std::string> paths;
  collect_images(folder, {}, paths);
  std::ranges::sort(paths);
  std::vector<Sample> samples;
  samples.reserve(paths.size());
  for (const std::string& path : paths)
    samples.push_back({.name = path, .image = FileRange{.path = path}, .label = label});
  return samples;
}

std::vector<std::string> list_class_folders(const fs::path& root) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : visible_entries(root)) {
    if (is_folder(entry)) names.push_back(entry.path().filename().string());
  }
  if (names.empty())
    fail(root.string(), " has no class folders. Put the images of each class in a folder of their own.");
  std::ranges::sort(names);
  return names;
}

std::unique_ptr<Source> open_class_folders(const fs::path& root, const std::vector<std::string>& folders,
                                           const std::vector<int64_t>& labels) {
  std::vector<Sample> samples;
  for (size_t i = 0; i < folders.size(); ++i) {
    std::ranges::move(list_images(root / folders[i], labels[i]), std::back_inserter(samples));
  }
  if (samples.empty()) fail("the class folders of ", root.string(), " hold no images");
  return indexed_source(std::move(samples));
}

}  // namespace diptych
