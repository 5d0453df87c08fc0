#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <future>
#include <map>
#include <memory>

namespace c10d {
class Backend;
class Store;
class Work;
}  // namespace c10d

namespace diptych {

class Watch;

// What this rank has sent, by the name of the collective. The bytes are those of a ring.
struct Sent {
  int64_t calls = 0, bytes = 0;
};
using Traffic = std::map<std::string, Sent>;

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
    std::function<c10::intrusive_ptr<c10d::Backend>(c10::intrusive_ptr<c10d::Store>, int64_t rank, int64_t ranks)>
        make_gloo;
    int64_t rank_in_job;
    std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>();
    std::shared_ptr<c10d::Backend> for_devices;
    c10::Device device = c10::kCPU;
    std::string backend;
    int64_t splits = 0, tags = 0;  // Used so far.
    std::function<void()> after_work;
  };
  using Wait = std::function<void()>;

  Group() = default;
  explicit Group(std::shared_ptr<Link> link);

  // Makes the backend of that name for tensors on `device`, and every copy of the group has it. Not a collective
  // unless the backend's start is one.
  void connect(c10::Device device, const std::string& backend) const;

  // The ranks of the same colour as this one, in their order, with backends of their own. Only for the whole job.
  Group split(const std::function<int64_t(int64_t rank)>& colour_of) const;

  std::optional<int64_t> local_rank() const { return size_ > 1 ? std::optional(link_->local_rank) : std::nullopt; }
  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool is_rank0() const { return rank_ == 0; }

  // In place. Every rank gets the same bits. `all_reduce` adds up.
  void all_reduce(const at::Tensor& tensor) const { start_all_reduce(tensor)(); }
  void all_reduce_max(const at::Tensor& tensor) const;
  void broadcast(const at::Tensor& tensor, int64_t root = 0) const;

  // Returns at once, with a function that waits for the result.
  Wait start_all_reduce(const at::Tensor& tensor) const;
  Wait start_send(const at::Tensor& tensor, int64_t to) const;
  void receive(const at::Tensor& tensor, int64_t from) const;  // What one rank sends to another arrives in order.

  // Every rank's rows, in the order of the ranks. `all_gather` needs equal shapes.
  at::Tensor all_gather(const at::Tensor& rows) const;
  std::function<at::Tensor()> start_all_gather(const at::Tensor& rows) const;
  at::Tensor all_gather_uneven(const at::Tensor& rows) const;

  // These take rows that divide evenly among the ranks, each of which owns one slice.
  at::Tensor own_slice(const at::Tensor& rows) const;
  Wait start_all_gather_in_place(const at::Tensor& rows) const;

  // The wait gives this rank's slice of the sum, in fp32 or wider. `rows` may be overwritten.
  std::function<at::Tensor()> start_reduce_scatter(const at::Tensor& rows) const;

  // Since the last call, with that of the groups that were split from this one.
  Traffic take_traffic() const { return size_ > 1 ? std::exchange(*link_->traffic, {}) : Traffic(); }

  // What `together` calls after each rank's work, where that work may need collectives of the others.
  void set_after_work(std::function<void()> serve) const { link_->after_work = std::move(serve); }
  void after_work() const {
    if (size_ > 1 && link_->after_work) link_->after_work();
  }

  // While the result is held, a wait on the CPU may last `seconds`, whatever --stall-timeout is.
  std::shared_ptr<void> be_patient(double seconds) const;

  // Throws LostRank if another rank has given up.
  void check() const;

  // While the result is held, the loss of another rank does not end this process from behind: see Watch.
  std::shared_ptr<void> put_off_exit() const;

 private:
  // Starts `collective(backend)` on the backend for `tensor`, and returns a function that waits for it.
  template <class Collective>
  Wait start(const at::Tensor& tensor, const Collective& collective) const;
  c10d::Backend& backend_for(const at::Tensor& tensor) const;
  bool goes_over_gloo(const at::Tensor& tensor) const { return &backend_for(tensor) == link_->gloo.get(); }
  void count(const char* name, const at::Tensor& tensor, double times) const;
  int new_tag() const;
  Wait waiter_of(std::vector<c10::intrusive_ptr<c10d::Work>> transfers) const;
  std::function<at::Tensor()> start_gloo_reduce_scatter(const at::Tensor& rows) const;
  void watch_over(const std::shared_future<void>& end, const Wait& finish) const;

  std::shared_ptr<Link> link_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace diptych
