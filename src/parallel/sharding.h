#pragma once

#include "nn/store.h"
#include "parallel/options.h"

namespace diptych {

// Runs the blocks whose matrices the replicas have sliced. Hooks all-gather a block's matrices as a pass comes to it,
// and those of the next block meanwhile. As the pass leaves it they free them, and reduce-scatter their gradients.
//
// Autograd goes through a graph in the reverse order of its making, so a pass has left a block when it enters another.
class Sharding {
 public:
  Sharding(ParameterStore& store, const ParallelOptions& options, at::ScalarType reduce_type);

  bool frees_blocks() const { return options_.fsdp && !units_.empty(); }

  // Around each backward pass. After the last of a step, the store has this rank's slice of every gradient.
  void begin_backward(bool is_last) { is_last_ = is_last; }
  void end_backward();

  // Lets any rank run any block without gradients, inside `together`, while the others do the same or have finished.
  void with_every_block(const std::function<void()>& work);

 private:
  enum class Pass : uint8_t { kForward, kBackward };
  struct Unit {
    std::vector<FlatParameter*> flats;  // Of one block.
    std::vector<at::Tensor> values;     // Of each, whole, from when they are sent for.
    std::vector<Group::Wait> arrivals;
    std::vector<at::Tensor> grads;
  };
  struct Visit {
    Unit* unit = nullptr;  // Null for the end of a backward pass.
    Pass pass = Pass::kForward;
    bool operator==(const Visit&) const = default;
  };

  void enter(Visit visit);
  void leave(Visit visit);
  Visit foresee() const;
  void start_gathering(Visit visit);
  void finish_gathering(Unit& unit) const;
  void release(Unit& unit) const;
  void start_reducing(Unit& unit);
  void finish_reducing();
  bool serve(int64_t wanted);
  void lend(Unit& unit);

  const Mesh& mesh_;
  ParallelOptions options_;
  at::ScalarType reduce_type_;
  at::TensorOptions on_device_;
  std::vector<Unit> units_;
  std::vector<Visit> last_step_, this_step_;
  Visit current_;
  std::vector<Group::Wait> reducing_;
  bool is_last_ = false;
  bool is_lending_ = false;
  std::exception_ptr failure_;
};

}  // namespace diptych
