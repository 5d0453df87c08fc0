#include "formats/embedding_writer.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "formats/npy.h"
#include "io/digest.h"
#include "io/outputs.h"

namespace diptych {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr double kSecondsBetweenSaves = 5;
constexpr const char* kRows = "rows";
constexpr const char* kNames = "names";
constexpr const char* kState = "state.json";
constexpr const char* kLock = "lock";

fs::file_time_type marked(fs::file_time_type time, std::string_view lines) {
  const auto mark = static_cast<uint64_t>(digest_of({lines})) % 999'999 + 1;
  return std::chrono::floor<std::chrono::seconds>(time) + std::chrono::microseconds(mark);
}

// The folder is removed at the end.
void check_holds_nothing_else(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name == kRows || name == kNames || name == kState || name == kLock) continue;
    if (name.starts_with(concat('.', kState)) || name.starts_with(".nfs")) continue;  // What a killed job leaves.
    fail_usage(folder.string(), " would be removed, and holds ", name, ". Move it, or choose another --output.");
  }
}

}  // namespace

void InputsSeen::add(int64_t digest_of_input) {
  ++count;
  digest = static_cast<int64_t>(Random(Draw::kRowOrder, {digest, digest_of_input}).bits());
}

EmbeddingWriter::EmbeddingWriter(fs::path path, int64_t columns, int64_t model, fs::path input, std::string noun)
    : path_(std::move(path)),
      input_(std::move(input)),
      folder_(path_.string() + ".unfinished"),
      columns_(columns),
      model_(model),
      noun_(std::move(noun)) {
  make_directories(folder_);
  check_holds_nothing_else(folder_);
  lock_ = std::make_unique<File>(folder_ / kLock, File::Mode::kAppend);
  if (!lock_->try_lock()) fail("another job is writing ", path_.string());
  try {
    if (fs::exists(folder_ / kState)) read_state();
  } catch (const std::exception& error) {
    log::warning("Starting again, since ", folder_.string(), " cannot be used: ", error.what());
  }
  open_files();
}

bool EmbeddingWriter::is_marked(const fs::path& names, std::string_view lines) {
  const fs::file_time_type time = fs::last_write_time(names);
  return time == marked(time, lines);
}

EmbeddingWriter::~EmbeddingWriter() {
  try {
    if (done_.count == 0) {
      lock_.reset();  // NFS cannot remove a folder with an open file.
      rows_.reset();
      names_.reset();
      fs::remove_all(folder_);
    } else {
      save_state();
      log::info("The first ", done_.count, " ", noun_, " are kept in ", folder_.string(),
                ". The same command goes on from there.");
    }
  } catch (const std::exception& error) {
    log::warning(error.what());
  }
}

void EmbeddingWriter::read_state() {
  const Json state = parse_json(read_file(folder_ / kState));
  if (state.at("format_version") != kFormatVersion) fail("it is from a newer release");
  if (state.at("model") != model_) fail("it is from another model");
  const InputsSeen seen{state.at("rows").get<int64_t>(), state.at("inputs").get<int64_t>()};
  const auto bytes = state.at("bytes_of_names").get<uint64_t>();
  const uint64_t rows =
      (std::max(fs::file_size(folder_ / kRows), kNpyHeaderBytes) - kNpyHeaderBytes) / sizeof(float) / columns_;
  if (static_cast<uint64_t>(seen.count) > rows || bytes > fs::file_size(folder_ / kNames)) fail("it is truncated");
  done_ = seen;
  bytes_of_names_ = bytes;
}

// What lies beyond the state may be half written.
void EmbeddingWriter::open_files() {
  if (done_.count == 0) fs::remove(folder_ / kState);
  rows_ = std::make_unique<File>(folder_ / kRows, File::Mode::kAppend);
  names_ = std::make_unique<File>(folder_ / kNames, File::Mode::kAppend);
  fs::resize_file(rows_->path(), kNpyHeaderBytes + done_.count * columns_ * sizeof(float));
  fs::resize_file(names_->path(), bytes_of_names_);
}

void EmbeddingWriter::start_again() {
  done_ = {};
  bytes_of_names_ = 0;
  open_files();
}

void EmbeddingWriter::save_state() {
  rows_->sync();
  names_->sync();
  const Json state{{"format_version", kFormatVersion},
                   {"model", model_},
                   {"rows", done_.count},
                   {"inputs", done_.digest},
                   {"bytes_of_names", bytes_of_names_}};
  write_file_atomically(folder_ / kState, state.dump() + "\n");
  since_saved_.emplace();
}

void EmbeddingWriter::append(std::span<const float> rows, std::string_view lines, std::span<const int64_t> digests) {
  rows_->write({reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
  names_->write(lines);
  bytes_of_names_ += lines.size();
  for (const int64_t digest : digests) done_.add(digest);
  if (!since_saved_ || since_saved_->seconds() > kSecondsBetweenSaves) save_state();
}

EmbeddingWriter::Written EmbeddingWriter::written() {
  save_state();
  const MappedFile file = map_file(folder_ / kRows);
  const auto* first = reinterpret_cast<const float*>(file.bytes.substr(kNpyHeaderBytes).data());
  return {{first, static_cast<size_t>(done_.count * columns_)}, map_file(folder_ / kNames), file};
}

void EmbeddingWriter::commit() {
  if (!(std::ofstream(folder_ / kRows, std::ios::in | std::ios::binary) << npy_header(done_.count, columns_)).flush())
    fail_system("cannot write ", path_.string());
  save_state();
  if (const fs::path names = names_beside(path_); !is_same_file(names, input_)) {
    std::error_code ignored;  // Some mounts of object stores cannot set times.
    const fs::file_time_type past = fs::last_write_time(folder_ / kRows) - std::chrono::seconds(1);
    fs::last_write_time(folder_ / kNames, marked(past, map_file(folder_ / kNames).bytes), ignored);
    fs::rename(folder_ / kNames, names);
  }
  fs::rename(folder_ / kRows, path_);
  File(fs::absolute(path_).parent_path()).sync();
  log::info("Wrote ", done_.count, " embeddings to ", path_.string());
  done_ = {};
}

}  // namespace diptych
