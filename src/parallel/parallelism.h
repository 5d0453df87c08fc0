#pragma once

#include "parallel/gradient_reducer.h"
#include "parallel/pipeline.h"
#include "parallel/sharding.h"

namespace diptych {

// Trains a model across ranks: as replicas, with sharded blocks, as a pipeline, or all three. A task runs each
// micro-batch forward as if it were alone, and hands it to `backward`.
class Parallelism {
 public:
  // Makes the store trainable. A collective. This must outlive every later use of the model.
  explicit Parallelism(ParameterStore& store, const Mesh& mesh = Mesh(), const ParallelOptions& options = {});
  Parallelism(const Parallelism&) = delete;
  Parallelism& operator=(const Parallelism&) = delete;

  // Whose samples make up the global batch.
  const Group& replicas() const { return mesh_.replicas; }

  // Whether a block's weights take memory only while it runs.
  bool frees_blocks() const { return sharding_.frees_blocks(); }

  // Only a pipeline's last stage has the model's real outputs. `from_last_stage` gives the others what it made of them.
  bool has_outputs() const { return mesh_.is_last_stage(); }
  void from_last_stage(const at::Tensor& tensor) const { mesh_.stages.broadcast(tensor, mesh_.stages.size() - 1); }

  // After the last of a step, the store has the sum of the gradients over the replicas. The others may run later.
  void backward(std::vector<ops::Start> starts, bool is_last);

  // In `work`, every rank can run the whole model, without gradients and inside `together`.
  void evaluating(const std::function<void()>& work);

 private:
  void run_backward(const std::vector<ops::Start>& starts, bool is_last);

  Mesh mesh_;
  std::unique_ptr<Pipeline> pipeline_;  // Null with one stage.
  ParameterStore& store_;
  Sharding sharding_;
  GradientReducer of_stage_, of_all_;  // For what the stage's replicas each keep whole, and for what every rank does.
};

}  // namespace diptych
