#pragma once

#include <optional>
#include <span>

#include "base/stopwatch.h"
#include "io/file.h"

namespace diptych {

// The first inputs of a job: how many they are, and a digest of them in their order.
struct InputsSeen {
  int64_t count = 0;
  int64_t digest = 0;

  void add(int64_t digest_of_input);
  bool operator==(const InputsSeen&) const = default;
};

// Writes rows to X.npy and a line for each to X.txt. Neither file changes before `commit`. Until then the rows are in
// the folder X.npy.unfinished, where a later writer for the same `model` goes on. docs/formats.md describes it.
class EmbeddingWriter {
 public:
  // If X.txt is the `input` itself, it already has the lines and is left alone.
  // Messages call the rows `noun`.
  EmbeddingWriter(fs::path path, int64_t columns, int64_t model, fs::path input = {}, std::string noun = "embeddings");
  ~EmbeddingWriter();
  EmbeddingWriter(const EmbeddingWriter&) = delete;
  EmbeddingWriter& operator=(const EmbeddingWriter&) = delete;

  // X.txt.
  static fs::path names_beside(const fs::path& path) { return fs::path(path).replace_extension(".txt"); }

  // Whether `commit` has written this file of names, and nobody has changed it since. It marks the file by making the
  // microseconds of its time a digest of its `lines`, so a copy, or a file system with coarse times, loses the mark.
  static bool is_marked(const fs::path& names, std::string_view lines);

  const InputsSeen& done() const { return done_; }
  void start_again();

  // `lines` has a line for each row, and `digests` a digest of its input.
  void append(std::span<const float> rows, std::string_view lines, std::span<const int64_t> digests);
  void commit();

  // For a job that makes another file of them: the rows so far, and their lines. `discard` then ends it.
  struct Written {
    std::span<const float> rows;
    MappedFile lines, file_of_rows;
  };
  Written written();
  void discard() { done_ = {}; }

 private:
  void read_state();
  void open_files();
  void save_state();

  fs::path path_, input_, folder_;
  int64_t columns_, model_;
  std::string noun_;
  std::unique_ptr<File> lock_, rows_, names_;
  InputsSeen done_;
  uint64_t bytes_of_names_ = 0;
  std::optional<Stopwatch> since_saved_;
};

}  // namespace diptych
