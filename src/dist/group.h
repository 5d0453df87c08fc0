#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

namespace c10d {
class Backend;
class Store;
class Work;
}  // namespace c10d

namespace diptych {

class Watch;

// The ranks of a job, and their collectives. Every rank must make the same calls in the same order. With one rank
// nothing is copied or sent. Copies refer to the same ranks.
//
// Tensors on the CPU go over Gloo, and a wait for them that fails or lasts too long throws LostRank. Those on an
// accelerator go over its own backend, where a "wait" holds up only the device's stream.
class Group {
 public:
  struct Link {
    c10::intrusive_ptr<c10d::Backend> gloo;
    std::shared_ptr<Watch> watch;
    double stall_seconds;
    int64_t local_rank;
    std::function<c10::intrusive_ptr<c10d::Store>()> open_store;  // A new connection.
    std::shared_ptr<c10d::Backend> for_devices;
  };

  Group() = default;
  explicit Group(std::shared_ptr<Link> link);

  // Makes the backend of that name for tensors on `device`, and every copy of the group has it. Not a collective
  // unless the backend's start is one.
  void connect(c10::Device device, const std::string& backend) const;

  std::optional<int64_t> local_rank() const { return size_ > 1 ? std::optional(link_->local_rank) : std::nullopt; }
  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool is_rank0() const { return rank_ == 0; }

  // In place. Every rank gets the same bits. `all_reduce` adds up.
  void all_reduce(const at::Tensor& tensor) const { start_all_reduce(tensor)(); }
  void all_reduce_max(const at::Tensor& tensor) const;
  void broadcast(const at::Tensor& tensor, int64_t root = 0) const;

  // Returns at once, with a function that waits for the result.
  std::function<void()> start_all_reduce(const at::Tensor& tensor) const;

  // Every rank's rows, in the order of the ranks. `all_gather` needs equal shapes.
  at::Tensor all_gather(const at::Tensor& rows) const;
  at::Tensor all_gather_uneven(const at::Tensor& rows) const;

  // These take rows that divide evenly among the ranks, each of which owns one slice.
  at::Tensor own_slice(const at::Tensor& rows) const;
  void all_gather_in_place(const at::Tensor& rows) const;
  at::Tensor gather(const at::Tensor& slice) const;  // On rank 0's CPU, and undefined elsewhere.

  // Throws LostRank if another rank has given up.
  void check() const;

  // While the result is held, the loss of another rank does not end this process from behind: see Watch.
  std::shared_ptr<void> put_off_exit() const;

 private:
  // Starts `collective(backend)` on the backend for `tensor`, and returns a function that waits for it.
  template <class Collective>
  std::function<void()> start(const at::Tensor& tensor, const Collective& collective) const;
  void wait_for_gloo(const c10::intrusive_ptr<c10d::Work>& work) const;

  std::shared_ptr<Link> link_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace diptych
