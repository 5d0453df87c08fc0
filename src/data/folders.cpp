#include "data/folders.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "data/indexed_source.h"
#include "data/samples.h"
#include "image/formats.h"
#include "io/text_file.h"

namespace diptych {
namespace {

// The thumbnails, bins and snapshots that systems and storage servers keep among a user's files, in lower case.
constexpr auto kSystemFolders = std::to_array<std::string_view>({"@eadir",
                                                                 "#recycle",
                                                                 "#snapshot",
                                                                 "@sharebin",
                                                                 "@tmp",
                                                                 "@synoresource",  // Synology
                                                                 "@recycle",
                                                                 "@recently-snapshot",
                                                                 "@transcode",
                                                                 "@__thumb",
                                                                 ".@__thumb",  // QNAP
                                                                 "$recycle.bin",
                                                                 "system volume information",
                                                                 "found.000",  // Windows
                                                                 "__macosx",
                                                                 ".appledouble",
                                                                 ".trashes",
                                                                 "network trash folder",
                                                                 "temporary items",  // macOS
                                                                 "lost+found",
                                                                 "~snapshot",
                                                                 ".thumbnails",
                                                                 ".ipynb_checkpoints"});

// Their types have come with the listing.
bool is_special(const fs::directory_entry& entry) {
  std::error_code ignored;
  return !entry.is_regular_file(ignored) && !entry.is_directory(ignored) && is_special_file(entry);
}

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator listing(folder, error);
  if (error) fail("cannot open the folder ", folder.string(), ": ", error.message());
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : listing) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && !is_system_folder(name) && !is_special(entry)) entries.push_back(entry);
  }
  return entries;
}

bool is_subfolder(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

bool is_picture(const fs::directory_entry& entry) {
  if (has_image_ending(entry.path())) return true;
  const std::string ending = ascii_lower(entry.path().extension().string());
  // Captions and metadata often lie beside every picture, and are not worth opening.
  if (std::error_code ignored; ending == ".txt" || ending == ".json" || !entry.is_regular_file(ignored)) return false;
  std::array<char, kSignatureBytes> start{};
  const auto format = format_of({start.data(), File(entry.path()).read(start.data(), start.size())});
  return format && (format != ImageFormat::kTiff || ending.empty());  // Cameras' raw files start like a TIFF.
}

// `ancestors` are the real paths of the folders above, by which a link that leads in a circle is known.
// It stops once `listing` has `most_images`.
void collect_files(const fs::path& folder, std::vector<fs::path> ancestors, size_t most_images,
                   FolderListing& listing) {
  const std::vector<fs::directory_entry> entries = visible_entries(folder);
  const fs::path real = fs::canonical(folder);
  if (std::ranges::count(ancestors, real) > 0) return;
  ancestors.push_back(real);
  for (const fs::directory_entry& entry : entries) {
    if (listing.images.size() == most_images) return;
    if (is_subfolder(entry)) {
      collect_files(entry.path(), ancestors, most_images, listing);
    } else {
      (is_picture(entry) ? listing.images : listing.others).push_back(entry.path().string());
    }
  }
}

// Empty if there is none.
std::string caption_file_of(const std::string& image, const std::vector<std::string>& sorted_files) {
  for (const std::string& stem : {image, fs::path(image).replace_extension().string()}) {
    for (const char* ending : {".txt", ".TXT"}) {
      if (std::ranges::binary_search(sorted_files, stem + ending)) return stem + ending;
    }
  }
  return {};
}

}  // namespace

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// Windows XP's bin has only capitals, where a class of that name would not.
bool is_system_folder(std::string_view name) {
  return name == "RECYCLER" || name.starts_with(".Trash-") || std::ranges::count(kSystemFolders, ascii_lower(name)) > 0;
}

bool is_image_ending(std::string_view ending) {
  // Formats that cannot be decoded count too, so that such a picture is named in an error and not left out.
  constexpr std::array<std::string_view, 14> kEndings{"jpg", "jpeg", "jfif", "png",  "webp", "gif", "bmp",
                                                      "tif", "tiff", "avif", "heic", "heif", "ppm", "pgm"};
  return std::ranges::count(kEndings, ending) > 0;
}

bool has_image_ending(const fs::path& path) {
  return path.has_extension() && is_image_ending(ascii_lower(path.extension().string()).substr(1));
}

FolderListing list_folder(const fs::path& folder) {
  FolderListing listing{folder};
  collect_files(folder, {}, SIZE_MAX, listing);
  std::ranges::sort(listing.images);
  std::ranges::sort(listing.others);
  return listing;
}

FolderListing list_folder_of_images(const fs::path& folder) {
  FolderListing listing = list_folder(folder);
  if (listing.images.empty()) fail("there are no images in ", folder.string());
  return listing;
}

Strings list_folder_without_images(const fs::path& folder) {
  FolderListing listing;
  collect_files(folder, {}, 1, listing);
  if (!listing.images.empty()) return {};
  for (std::string& path : listing.others) path = fs::path(path).lexically_relative(folder);
  return listing.others;
}

std::vector<Sample> list_images(const fs::path& folder, int64_t label) {
  std::vector<Sample> samples;
  for (const std::string& path : list_folder(folder).images) samples.push_back(sample_in_folder(folder, path, label));
  return samples;
}

std::vector<Sample> with_captions(const FolderListing& listing, const std::string& encoding, bool reports_flaws) {
  std::vector<Sample> samples;
  for (const std::string& path : listing.images) {
    Sample& sample = samples.emplace_back(sample_in_folder(listing.folder, path));
    try {
      const std::string file = caption_file_of(path, listing.others);
      if (!file.empty()) sample.caption = trim(read_text_file(file, encoding));
    } catch (const Error& error) {
      if (!reports_flaws && dynamic_cast<const EncodingError*>(&error) != nullptr) throw;
      sample.read_error = error.what();
    }
  }
  return samples;
}

bool lacks_caption(const Sample& sample) { return sample.read_error.empty() && trim(sample.caption).empty(); }

bool has_caption_files(const FolderListing& listing) {
  return std::ranges::any_of(listing.images,
                             [&](const std::string& image) { return !caption_file_of(image, listing.others).empty(); });
}

std::unique_ptr<Source> open_captioned_folder(const FolderListing& listing, const std::string& encoding) {
  std::vector<Sample> samples = with_captions(listing, encoding);
  std::vector<std::string> uncaptioned;
  for (const Sample& sample : samples) {
    if (lacks_caption(sample)) uncaptioned.push_back(sample.name);
  }
  if (uncaptioned.size() == samples.size()) {
    fail_usage(listing.folder, " has no .txt captions beside its images. Name a ",
               "table of images and captions, or shards, as in {000..127}.tar.");
  }
  if (!uncaptioned.empty()) {
    log::warning(listing.folder, ": left out ", uncaptioned.size(), " of ", samples.size(),
                 " images for their lack of a caption (", join_some(uncaptioned, 5), ")");
  }
  std::erase_if(samples, lacks_caption);
  return indexed_source(std::move(samples));
}

bool has_shard_ending(const std::string& name) {
  const auto endings = {".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4"};
  return std::ranges::any_of(endings, [lower = ascii_lower(name)](const char* end) { return lower.ends_with(end); });
}

std::vector<std::string> list_shards(const fs::path& folder) {
  std::vector<std::string> shards;
  if (!is_folder(folder)) return shards;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_subfolder(entry)) return {};
    if (has_shard_ending(entry.path())) {
      shards.push_back(entry.path());
    } else if (is_picture(entry)) {
      return {};
    }
  }
  // So that 10.tar follows 9.tar.
  std::ranges::sort(shards, {}, [](const std::string& path) { return std::pair(path.size(), path); });
  return shards;
}

Strings list_subfolders(const fs::path& root) {
  Strings names;
  for (const fs::directory_entry& entry : visible_entries(root)) {
    if (is_subfolder(entry)) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> list_class_folders(const fs::path& root) {
  Strings names = list_subfolders(root);
  if (names.empty())
    fail(root.string(), " has no class folders. Put the images of each class in a folder of their own.");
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
