#include "parallel/pipeline.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "base/error.h"
#include "device/devices.h"
#include "nn/embedding.h"

namespace diptych {
namespace {

// A device's backend connects two ranks as they first meet, and may then wait for the device. In mid-schedule that has
// a send queued, whose receiver is waiting for this very connection.
void connect_stages(const Mesh& mesh, c10::Device device) {
  const at::Tensor token = at::zeros(1, device);
  const auto pass = [&](const Group& group, int64_t step) {
    const auto exists = [&](int64_t rank) { return rank >= 0 && rank < group.size(); };
    if (exists(group.rank() - step)) group.receive(token, group.rank() - step);
    if (exists(group.rank() + step)) group.start_send(token, group.rank() + step)();
    synchronize(device);
  };
  pass(mesh.stages, 1);
  pass(mesh.stages_backwards, -1);
  for (const Group& group : {mesh.stages, mesh.replicas}) {
    group.all_reduce(token);
    synchronize(device);
  }
}

}  // namespace

// The last block computes few rows, so the later stages take what is left over.
std::vector<int64_t> stage_starts(int64_t blocks, int64_t stages, const std::vector<int64_t>& blocks_per_stage) {
  if (stages > blocks) {
    fail_usage("--pipeline-stages ", stages, " is more than the ", counted(blocks, "block"),
               " of an encoder of this model");
  }
  std::vector<int64_t> starts{0};
  for (int64_t stage = 0; stage < stages; ++stage)
    starts.push_back(starts.back() +
                     (blocks_per_stage.empty() ? (blocks + stage) / stages : blocks_per_stage.at(stage)));
  if (starts.back() != blocks)
    fail_usage("--layers-per-ipu adds up to ", starts.back(), ", and the model has ", blocks, " blocks");
  return starts;
}

std::string describe_pipeline(int64_t stages, int64_t micro_batches) {
  const int64_t idle =
      std::lround(100 * static_cast<double>(stages - 1) / static_cast<double>(micro_batches + stages - 1));
  return concat("Each replica is a pipeline of ", stages, " stages. With ", "--accum-freq ", micro_batches,
                ", a stage is idle for ", idle, "% of a step",
                idle > 25 ? ". More and smaller batches lower that." : "");
}

Pipeline::Pipeline(Module& model, Mesh mesh, const std::vector<int64_t>& blocks_per_stage)
    : mesh_(std::move(mesh)), stage_(mesh_.stages.rank()) {
  connect_stages(mesh_, model.runtime().device);
  for (Transformer* transformer : model.modules<Transformer>()) {
    const std::vector<int64_t> starts =
        stage_starts(std::ssize(transformer->blocks()), mesh_.stages.size(), blocks_per_stage);
    for (int64_t i = 0; const std::unique_ptr<Block>& block : transformer->blocks())
      stages_of_blocks_[block.get()] = std::ranges::upper_bound(starts, i++) - starts.begin() - 1;
    transformer->around_forward([this, transformer, starts](const Transformer::Forward& forward, const at::Tensor& x,
                                                            Sequences sequences, const Dropout& dropout) {
      if (is_paused_) return forward(x, sequences, dropout);
      sequences.first_block = starts[stage_];
      sequences.end_block = starts[stage_ + 1];
      return run(*transformer, forward, x, sequences, dropout);
    });
    ++transformers_;
  }
  for (Embedding* embedding : model.modules<Embedding>()) {
    embedding->around_forward([this, embedding](const Embedding::Forward& forward, const at::Tensor& ids) {
      if (is_paused_ || stage_ == 0) return forward(ids);
      const Parameter& table = embedding->table();
      const at::Tensor rows = at::zeros({ids.size(0), table.shape()[1]}, embedding->runtime().device);
      return ops::with_backward(rows, table.leaf(), [](const at::Tensor& /*grad*/) { return ops::Tensors(); });
    });
  }
}

// A gradient goes back to the stage before only if something up to there is trained, which both stages can tell.
at::Tensor Pipeline::run(const Transformer& transformer, const Transformer::Forward& forward, at::Tensor x,
                         const Sequences& sequences, const Dropout& dropout) {
  if (stage_ > 0) {
    const auto earlier = std::span(transformer.blocks()).first(sequences.first_block);
    const bool takes_gradient =
        at::GradMode::is_enabled() &&
        (x.requires_grad() || std::ranges::any_of(earlier, [](const auto& block) { return block->is_trained(); }));
    x = x.new_empty(x.sizes(), at::kFloat);
    mesh_.stages.receive(x, stage_ - 1);
    if (takes_gradient) {
      const auto slot = running_.arrived.emplace_back(std::make_shared<at::Tensor>());
      x = ops::leaf(x, [slot](const at::Tensor& grad) { *slot = grad; });
    }
  }
  at::Tensor y = forward(x, sequences, dropout);
  if (mesh_.is_last_stage()) return y;
  send(mesh_.stages, y.detach(), stage_ + 1, sending_on_);
  if (y.requires_grad()) running_.starts.emplace_back(y, at::Tensor());
  return y.new_zeros({sequences.keep == Keep::kAll ? y.size(0) : std::ssize(sequences.offsets) - 1, y.size(1)});
}

// In 1F1B a send from a whole pipeline's length ago has been received, so this waits only in passes without gradients.
void Pipeline::send(const Group& group, const at::Tensor& tensor, int64_t to, std::deque<Group::Wait>& sending) const {
  sending.push_back(group.start_send(tensor.contiguous(), to));
  for (; std::ssize(sending) > transformers_ * group.size(); sending.pop_front()) sending.front()();
}

void Pipeline::push(Starts starts, bool is_last, const std::function<void(const Starts&, bool)>& backward) {
  if (mesh_.is_last_stage()) running_.starts = std::move(starts);
  waiting_.push_back(std::exchange(running_, {}));
  const int64_t ahead = is_last ? 0 : mesh_.stages.size() - 1 - stage_;
  while (std::ssize(waiting_) > ahead) {
    MicroBatch oldest = std::move(waiting_.front());
    waiting_.pop_front();
    for (auto& [output, grad] : oldest.starts) {
      if (mesh_.is_last_stage()) break;
      grad = output.new_empty(output.sizes());
      mesh_.stages_backwards.receive(grad, stage_ + 1);
    }
    backward(oldest.starts, is_last && waiting_.empty());
    for (const auto& grad : oldest.arrived) send(mesh_.stages_backwards, *grad, stage_ - 1, sending_back_);
  }
  if (!is_last) return;
  for (const Group::Wait& wait : std::exchange(sending_on_, {})) wait();
  for (const Group::Wait& wait : std::exchange(sending_back_, {})) wait();
}

}  // namespace diptych
