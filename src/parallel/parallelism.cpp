#include "parallel/parallelism.h"

#include <c10/util/ScopeExit.h>

namespace diptych {
namespace {

at::ScalarType reduce_type(const ParallelOptions& options) {
  return options.reduce_type == ReduceType::kBFloat16 ? at::kBFloat16 : at::kFloat;
}

ParameterStore& made_trainable(ParameterStore& store, const Mesh& mesh, const ParallelOptions& options,
                               const Pipeline* pipeline) {
  store.make_trainable(
      {.mesh = mesh,
       .stages = pipeline != nullptr ? pipeline->stages_of_blocks() : std::map<const Module*, int64_t>(),
       .slices_trained = options.fsdp || options.shards_optimizer,
       .slices_frozen = options.fsdp});
  return store;
}

Extent whole_in_stage(const ParameterStore& store, const ParallelOptions& options) {
  return options.fsdp || options.shards_optimizer ? Extent()
                                                  : Extent{store.undivided().end, store.flat_values().size(0)};
}

}  // namespace

Parallelism::Parallelism(ParameterStore& store, const Mesh& mesh, const ParallelOptions& options)
    : mesh_(mesh),
      pipeline_(make_if<Pipeline>(mesh.stages.size() > 1, store.model(), mesh, options.blocks_per_stage)),
      store_(made_trainable(store, mesh, options, pipeline_.get())),
      sharding_(store, options, reduce_type(options)),
      of_stage_(store, whole_in_stage(store, options), mesh.replicas, reduce_type(options)),
      of_all_(store, store.undivided(), mesh.world, reduce_type(options)) {}

void Parallelism::backward(std::vector<ops::Start> starts, bool is_last) {
  if (pipeline_) {
    pipeline_->push(std::move(starts), is_last, std::bind_front(&Parallelism::run_backward, this));
  } else {
    run_backward(starts, is_last);
  }
  if (!is_last) return;
  of_stage_.finish();
  of_all_.finish();
}

// Stages finish at different times, so what they all keep is reduced only at the end.
void Parallelism::run_backward(const std::vector<ops::Start>& starts, bool is_last) {
  if (is_last) (store_.is_divided() ? of_stage_ : of_all_).start();
  sharding_.begin_backward(is_last);
  ops::backpropagate(starts);
  sharding_.end_backward();
}

void Parallelism::evaluating(const std::function<void()>& work) {
  store_.broadcast_buffers();  // The model that is saved has rank 0's running statistics.
  if (pipeline_) pipeline_->set_paused(true);
  const auto go_on = c10::make_scope_exit([this] { pipeline_ ? pipeline_->set_paused(false) : void(); });
  sharding_.with_every_block(work);
}

}  // namespace diptych
