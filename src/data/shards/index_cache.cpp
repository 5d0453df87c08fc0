#include "data/shards/index_cache.h"

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/patience.h"
#include "formats/parquet.h"
#include "io/digest.h"

namespace diptych {
namespace {

// The holder of a lock may be a job that is suspended.
constexpr double kSecondsToWaitForAnIndex = 60;

// Empty for Parquet, and for anything but a regular file.
fs::path index_file_of(const std::string& address, const ReadOptions& options) {
  std::error_code error;
  const fs::path shard = fs::canonical(local_path(address).value_or(fs::path()), error);
  if (error || !is_file(shard) || has_parquet_ending(address)) return {};
  const std::string key =
      Sha256()
          .add(concat(stamp_of(shard), " ", options.key_for(address), options.pairs_members ? "" : " apart"))
          .finish();
  return user_cache_folder() / "diptych" / "indexes" / concat("v", kShardIndexVersion, "-", key, ".bin");
}

void warn_of_no_index_cache(const Error& error) {
  [[maybe_unused]] static const bool warned_once =
      (log::warning("The shards' indexes are not cached, so every rank reads every header: ", error.what(),
                    ". XDG_CACHE_HOME names another folder."),
       true);
}

std::optional<ShardIndex> load_index(const fs::path& file) try {
  if (!is_file(file)) return std::nullopt;
  return ShardIndex(read_file(file));
} catch (const Error&) {
  return std::nullopt;
}

// Whoever holds it is making the index. It saves work and guards nothing, since an index appears whole or not at all.
class IndexLock {
 public:
  explicit IndexLock(fs::path index_file) {
    try {
      make_directories(index_file.parent_path());
      file_ = std::make_unique<File>(index_file.replace_extension(".lock"), File::Mode::kAppend);
    } catch (const Error& error) {
      warn_of_no_index_cache(error);
    }
  }
  ~IndexLock() {
    std::error_code ignored;
    if (file_ && is_held_) fs::remove(file_->path(), ignored);
  }
  IndexLock(const IndexLock&) = delete;
  IndexLock& operator=(const IndexLock&) = delete;

  bool is_cache_writable() const { return file_ != nullptr; }

  // False only while another has it.
  bool try_take() try {
    is_held_ = !file_ || file_->try_lock();
    return is_held_;
  } catch (const Error&) {
    return true;
  }

 private:
  std::unique_ptr<File> file_;
  bool is_held_ = false;
};

// What is wrong with a shard is for a ShardReader to find again, and to report at the sample where it happens.
std::optional<ShardIndex> make_index(const std::string& address, const ReadOptions& options,
                                     const std::stop_token& stop) try {
  TarParser parser(address, open_stream(address), options);
  if (!parser.reads_plain_file()) return std::nullopt;
  return ShardIndex(parser, [&] {
    if (stop.stop_requested()) fail("reading was cancelled");
    if (options.activity != nullptr) ++*options.activity;
  });
} catch (const Error&) {
  return std::nullopt;
}

std::optional<ShardIndex> load_or_make_index(const fs::path& file, const std::string& address,
                                             const ReadOptions& options, const std::stop_token& stop) {
  if (std::optional<ShardIndex> index = load_index(file)) return index;
  std::optional<ShardIndex> index = make_index(address, options, stop);
  try {
    // A shard that changed while it was read has another key by now.
    if (index && index_file_of(address, options) == file) write_file_atomically(file, index->bytes());
  } catch (const Error& error) {
    warn_of_no_index_cache(error);
  }
  return index;
}

// Lets the lock go at once: if its holder has left no index, those who waited should not then take turns.
void await_index(const fs::path& file, Patience& patience, const ReadOptions& options, const std::stop_token& stop) {
  for (IndexLock lock(file); !lock.try_take() && !stop.stop_requested() && !patience.runs_out();) {
    std::this_thread::sleep_for(Patience::kNap);
    if (options.activity != nullptr) ++*options.activity;
  }
}

bool is_compressed_file(const std::string& address) try {
  return !TarReader(open_stream(address), local_path(address)).reads_plain_file();
} catch (const Error&) {
  return false;
}

}  // namespace

std::vector<std::optional<ShardIndex>> indexes_of(std::span<const std::string> addresses, const ReadOptions& options,
                                                  const std::stop_token& stop) {
  std::vector<std::optional<ShardIndex>> indexes(addresses.size());
  std::vector<std::pair<size_t, fs::path>> left_to_others;
  for (size_t i = 0; i < addresses.size(); ++i) {
    const fs::path file = index_file_of(addresses[i], options);
    if (file.empty()) continue;
    indexes[i] = load_index(file);
    if (indexes[i] || is_compressed_file(addresses[i])) continue;
    if (IndexLock lock(file); lock.try_take()) {
      indexes[i] = load_or_make_index(file, addresses[i], options, stop);
    } else {
      left_to_others.emplace_back(i, file);
    }
  }
  Patience patience(kSecondsToWaitForAnIndex);
  for (const auto& [i, file] : left_to_others) {
    await_index(file, patience, options, stop);
    indexes[i] = load_or_make_index(file, addresses[i], options, stop);
  }
  return indexes;
}

bool cache_index(const std::string& address, const ReadOptions& options) {
  const fs::path file = index_file_of(address, options);
  if (file.empty()) return !is_special_file(local_path(address).value_or(fs::path()));
  if (is_file(file)) return true;
  if (is_compressed_file(address)) return false;
  if (IndexLock lock(file); lock.try_take() && lock.is_cache_writable()) load_or_make_index(file, address, options, {});
  return true;
}

bool is_index_cached(const std::string& address, const ReadOptions& options) {
  return is_file(index_file_of(address, options));
}

}  // namespace diptych
