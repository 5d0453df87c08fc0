#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

namespace c10d {
class Backend;
class Work;
}  // namespace c10d

namespace diptych {

class Watch;

// The ranks of a job, and their collectives. Every rank must make the same calls in the same order. A wait that fails
// or lasts too long throws LostRank. With one rank nothing is copied or sent. Copies refer to the same ranks.
class Group {
 public:
  Group() = default;
  Group(c10::intrusive_ptr<c10d::Backend> backend, std::shared_ptr<Watch> watch, double stall_seconds);

  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool is_lead() const { return rank_ == 0; }

  // In place. Every rank gets the same bits.
  void sum(const at::Tensor& tensor) const { start_sum(tensor)(); }
  void max(const at::Tensor& tensor) const;
  void broadcast(const at::Tensor& tensor) const;  // From the lead.

  // Returns at once, with a function that waits for the result.
  std::function<void()> start_sum(const at::Tensor& tensor) const;

  // Every rank's rows, in the order of the ranks. `gather` needs equal shapes.
  at::Tensor gather(const at::Tensor& rows) const;
  at::Tensor gather_uneven(const at::Tensor& rows) const;

  // These take rows that divide evenly among the ranks, each of which owns one slice.
  at::Tensor own_slice(const at::Tensor& rows) const;
  void share_slices(const at::Tensor& rows) const;
  at::Tensor collect_slices(const at::Tensor& slice) const;  // Undefined except on the lead.

  // Throws LostRank if another rank has given up.
  void check() const;

 private:
  struct Link;
  void wait(const c10::intrusive_ptr<c10d::Work>& work) const;

  std::shared_ptr<const Link> link_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace diptych
