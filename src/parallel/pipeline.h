#pragma once

#include <deque>

#include "dist/mesh.h"
#include "nn/transformer.h"
#include "ops/autograd.h"

namespace diptych {

// The first block of each of `stages`, and then the end. Fails unless every stage gets one.
std::vector<int64_t> stage_starts(int64_t blocks, int64_t stages, const std::vector<int64_t>& blocks_per_stage);

// With the share of a step in which a stage waits for the pipeline to fill and to drain.
std::string describe_pipeline(int64_t stages, int64_t micro_batches);

// Runs each transformer of a model across the stages of a mesh. Every stage calls the whole model, and hooks put a
// receive in the place of the blocks before its own, and a send in the place of those after. What a model does outside
// its transformers counts on the first stage and on the last; the others do it on zeros, only for the shapes.
class Pipeline {
 public:
  using Starts = std::vector<ops::Start>;

  Pipeline(Module& model, Mesh mesh, const std::vector<int64_t>& blocks_per_stage);

  const std::map<const Module*, int64_t>& stages_of_blocks() const { return stages_of_blocks_; }

  // Takes the micro-batch that has just run forward, and calls `backward` for those whose turn has come. That is 1F1B:
  // a stage runs ahead by as many micro-batches as there are stages after it, and catches up after the last.
  void push(Starts starts, bool is_last, const std::function<void(const Starts&, bool is_last)>& backward);

  // While it is paused, a rank runs every block itself.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }

 private:
  struct MicroBatch {
    Starts starts;                                     // Before the last stage: what was sent, with no gradient yet.
    std::vector<std::shared_ptr<at::Tensor>> arrived;  // Where the gradient of each input from the stage before goes.
  };

  at::Tensor run(const Transformer& transformer, const Transformer::Forward& forward, at::Tensor x,
                 const Sequences& sequences, const Dropout& dropout);
  void send(const Group& group, const at::Tensor& tensor, int64_t to, std::deque<Group::Wait>& sending) const;

  Mesh mesh_;
  int64_t stage_, transformers_ = 0;
  std::map<const Module*, int64_t> stages_of_blocks_;
  MicroBatch running_;
  std::deque<MicroBatch> waiting_;
  std::deque<Group::Wait> sending_on_, sending_back_;
  bool is_paused_ = false;
};

}  // namespace diptych
