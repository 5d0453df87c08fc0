#pragma once

#include "data/loader.h"
#include "dist/group.h"
#include "formats/embedding_writer.h"

namespace diptych {

// A job that gives a row of numbers and a line of text for each input. All ranks work, rank 0 writes, and a later job
// for the same output goes on from there if its inputs start with the same ones.
class RowJob {
 public:
  // What a rank has made of a batch. A digest changes with its input.
  struct Rows {
    at::Tensor numbers;
    Strings lines;
    std::vector<int64_t> digests;
  };

  // Not a collective. The arguments after the group are EmbeddingWriter's.
  RowJob(const Group& group, const fs::path& output, int64_t width, int64_t settings, const std::string& noun,
         const fs::path& input = {});

  // `pass` goes through all inputs. It is called again if they are not those of the earlier job.
  void run(const std::function<void()>& pass);

  // These are for a pass. Until it `has_caught_up`, it gives each input's digest to `is_new`, and skips the input.
  bool has_caught_up() const { return seen_.count == earlier_.count; }
  bool is_new(int64_t digest);

  // A collective: adds the rows of all ranks, and returns their number. `work` gives this rank's, which may be none.
  int64_t add_round(const std::function<Rows()>& work);

  // Samples have their stamps when `digest_of` sees them.
  void add_images(const Source& source, const LoaderOptions& loader, const std::string& title,
                  const std::function<int64_t(const Sample&)>& digest_of,
                  const std::function<Rows(const Batch&)>& work);

  // A collective that runs `work` on rank 0, for as long as that takes.
  void finish(const std::function<void(EmbeddingWriter&)>& work) const;

 private:
  bool differs() const { return has_caught_up() && seen_ != earlier_; }
  bool run_after(const InputsSeen& earlier, const std::function<void()>& pass);
  std::vector<at::Tensor> as_tensors(const Rows& rows) const;
  void write(const std::vector<at::Tensor>& round) const;

  const Group& group_;
  int64_t width_;
  std::string noun_;
  std::unique_ptr<EmbeddingWriter> writer_;  // On rank 0.
  InputsSeen earlier_, seen_;
};

}  // namespace diptych
