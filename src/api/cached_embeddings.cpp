#include "api/cached_embeddings.h"

#include <deque>
#include <set>

#include "base/log.h"
#include "base/progress.h"
#include "data/samples.h"
#include "io/digest.h"
#include "io/stream.h"

namespace diptych {
namespace {

fs::path search_folder() { return user_cache_folder() / "diptych" / "search"; }

fs::path cache_file(uint32_t version, int64_t key) {
  return search_folder() / string_printf("v%u-%016lx.bin", version, key);
}

// Version 1 named a file after the model and an ordered list of sources, and says nothing else of either. So the lists
// that can be made of these addresses are tried: all if they are few, and else the whole and each alone.
std::set<fs::path> first_version_files(int64_t model, Strings addresses) {
  constexpr size_t kMostPermuted = 5;
  for (std::string& address : addresses) {
    if (local_path(address)) address = fs::absolute(concat(address, "/")).lexically_normal().string();
  }
  std::set<fs::path> found;
  const auto try_list = [&](std::span<const std::string> list) {
    const fs::path file = cache_file(1, digest_of({concat(model, "\n", join(list, "\n"))}));
    if (is_file(file)) found.insert(file);
  };
  try_list(addresses);
  for (const std::string& address : addresses) try_list({&address, 1});
  std::ranges::sort(addresses);
  for (bool has_more = addresses.size() <= kMostPermuted; has_more;
       has_more = std::ranges::next_permutation(addresses).found) {
    for (size_t count = 2; count <= addresses.size(); ++count) try_list(std::span(addresses).first(count));
  }
  return found;
}

EmbeddingCache::Header header_for(const ModelIdentity& model) {
  return {model.width, model.name, model.weights, model.stamp};
}

CacheEntry pruned_entry(const fs::path& path, Pruning pruning) {
  const EmbeddingCache::Header header = EmbeddingCache::header_of(path);
  EmbeddingCache cache(path, header);
  CacheEntry entry{path, header.model, header.weights.empty() ? "" : header.weights[0], cache.size()};
  if (pruning == Pruning::kNothing) return entry;
  const bool has_weights = digest_of_stamps(header.weights) == header.stamp;
  entry.images = cache.prune([&](const EmbeddingCache::Record& record) {
    const std::string file(record.file);
    return has_weights && (file.empty() || digest_of_stamps({&file, 1}) == record.stamp);
  });
  return entry;
}

}  // namespace

// The loader's threads note each image, and decode those that are needed. The caller's thread takes the images from
// those notes, so that they stay in order.
class CachedEmbeddings::Reading {
 public:
  Reading(CachedEmbeddings& owner, const EmbeddingPass& pass, int64_t total)
      : owner_(owner), pass_(pass), progress_(pass.title, total, "images") {}

  void read(const Source& source, Faults& faults) {
    LoaderOptions options = pass_.loader;
    options.leaves_bad_out = true;
    const std::unique_ptr<Source> needed = with_stamps(source, [this](const Sample& sample) { return note(sample); });
    Loader loader(*needed, options);
    const auto while_waiting = [this] {
      take_until_decoded();
      return false;
    };
    while (const std::optional<Batch> batch = loader.next(while_waiting)) {
      for (const std::string& fault : batch->faults) log::warning("Left out: ", faults.emplace_back(fault));
      take_batch(*batch);
    }
    take_until_decoded();
  }

  void finish() const {
    if (new_ > 0) progress_.finish();
  }

 private:
  struct Note {
    EmbeddedImage image;
    std::string path;  // These two are for the record of an image that the cache lacks.
    int64_t stamp = 0;
    bool is_stored = false, is_decoded = false;
  };

  // Returns whether the image is to be decoded.
  bool note(const Sample& sample) {
    Note note{{.name = sample.name, .digest = sample.stamp, .row = owner_.cache_.find(sample.stamp)}};
    note.is_stored = !note.image.row.empty();
    for (const FirstEmbeddingCache& older : owner_.older_) {
      if (note.image.row.empty()) note.image.row = older.find(sample.stamp);
    }
    if (const auto* file = std::get_if<FileRange>(&sample.image)) {
      note.image.file = *file;
      if (!note.is_stored) note.path = fs::absolute(file->path);
      if (!note.is_stored) note.stamp = digest_of_stamps({&note.path, 1});
    }
    note.is_decoded = note.image.row.empty() || pass_.wants_pictures;
    const std::scoped_lock lock(mutex_);
    return notes_.emplace_back(std::move(note)).is_decoded;
  }

  // The next notes, with that many of decoded images among them.
  std::vector<Note> pop(size_t decoded) {
    const std::scoped_lock lock(mutex_);
    std::vector<Note> taken;
    for (; !notes_.empty() && (!notes_.front().is_decoded || decoded-- > 0); notes_.pop_front())
      taken.push_back(std::move(notes_.front()));
    return taken;
  }

  void take_until_decoded() { deliver(pop(0)); }

  void take_batch(const Batch& batch) {
    std::vector<Note> notes;
    std::vector<int64_t> unknown;
    int64_t next = 0;
    for (Note& note : pop(batch.size() + batch.faults.size())) {
      if (note.is_decoded) {
        if (next == batch.size() || batch.stamps[next] != note.image.digest || batch.names[next] != note.image.name)
          continue;
        if (pass_.wants_pictures) note.image.picture = picture_in(batch, next);
        if (note.image.row.empty()) unknown.push_back(next);
        ++next;
      }
      notes.push_back(std::move(note));
    }
    std::vector<float> rows;
    if (!unknown.empty()) rows = pass_.embed(std::ssize(unknown) == batch.size() ? batch : batch.subset(unknown));
    for (size_t i = 0; Note& note : notes) {
      note.image.is_new = note.image.row.empty();
      const size_t width = rows.size() / std::max<size_t>(unknown.size(), 1);
      if (note.image.is_new) note.image.row = std::span(rows).subspan(i++ * width, width);
    }
    new_ += std::ssize(unknown);
    deliver(std::move(notes));
  }

  void deliver(std::vector<Note> notes) {
    std::vector<EmbeddingCache::Record> records;
    for (const Note& note : notes) {
      if (!note.is_stored) records.push_back({note.image.digest, note.image.row, note.path, note.stamp});
    }
    owner_.cache_.add(records);
    for (Note& note : notes) pass_.take(std::move(note.image));
    progress_.set(done_ += std::ssize(notes));
    if (pass_.check) pass_.check();
  }

  CachedEmbeddings& owner_;
  const EmbeddingPass& pass_;
  Progress progress_;
  int64_t done_ = 0, new_ = 0;
  std::mutex mutex_;
  std::deque<Note> notes_;
};

CachedEmbeddings::CachedEmbeddings(const ModelIdentity& model, const Strings& addresses)
    : cache_(cache_file(EmbeddingCache::kFormatVersion, model.digest), header_for(model)) {
  for (const fs::path& file : first_version_files(model.digest, addresses)) {
    try {
      older_.emplace_back(file, model.width);
    } catch (const Error& error) {
      log::warning("The cached embeddings are not used: ", error.what());
    }
  }
}

Faults CachedEmbeddings::for_each(const std::vector<std::unique_ptr<Source>>& sources, const EmbeddingPass& pass) {
  Faults faults;
  Reading reading(*this, pass, count_images(sources));
  for (const std::unique_ptr<Source>& source : sources) reading.read(*source, faults);
  reading.finish();
  for (const FirstEmbeddingCache& older : older_) {
    if (std::error_code ignored; !cache_.has_failed()) fs::remove(older.path(), ignored);
  }
  return faults;
}

std::vector<CacheEntry> list_cached_embeddings(Pruning pruning) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(search_folder(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('v') && name.ends_with(".bin")) files.insert(entry.path());
  }
  std::vector<CacheEntry> entries;
  for (const fs::path& file : files) {
    CacheEntry entry{file};
    try {
      if (pruning == Pruning::kEverything) {
        fs::remove(file);
      } else if (file.filename().string().starts_with(concat('v', EmbeddingCache::kFormatVersion, '-'))) {
        entry = pruned_entry(file, pruning);
      }
    } catch (const Error& error) {
      log::warning(file.string(), ": ", error.what());
    }
    entry.bytes = fs::file_size(file, ignored);
    if (is_file(file)) entries.push_back(entry);
  }
  return entries;
}

}  // namespace diptych
