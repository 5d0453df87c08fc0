#include "dist/group.h"

#include <ATen/ops/cat.h>

#include <future>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/patience.h"
#include "device/transfer.h"
#include "dist/backends.h"
#include "dist/watch.h"

namespace diptych {
namespace {

// A backend gathers through a buffer as large as the result, so a model's worth goes in pieces of 64 MB.
constexpr int64_t kValuesPerGather = 1 << 24;

// A rank that waits for its own data gives up first, and so can say what it was waiting for.
constexpr double kExtraSeconds = 5;
constexpr double kExtraSecondsForDevices = 60;  // Their backends give up last, since they cannot say who is to blame.

// Calls `work(own, all)` for each piece of `slice`, with the same piece of every slice of `whole` if that is defined.
template <class Work>
void for_each_piece(const at::Tensor& slice, const at::Tensor& whole, int64_t ranks, const Work& work) {
  const int64_t length = std::max<int64_t>(1, kValuesPerGather / ranks);
  for (int64_t first = 0; first < slice.size(0); first += length) {
    std::vector<at::Tensor> own{slice.slice(0, first, first + length)};
    std::vector<std::vector<at::Tensor>> all;
    if (whole.defined()) all.push_back(whole.view({ranks, -1}).slice(1, first, first + length).unbind());
    work(own, all);
  }
}

std::vector<int64_t> with_rows(const at::Tensor& tensor, int64_t rows) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape[0] = rows;
  return shape;
}

}  // namespace

Group::Group(std::shared_ptr<Link> link)
    : link_(std::move(link)), rank_(link_->gloo->getRank()), size_(link_->gloo->getSize()) {
  // `wait_for_gloo` keeps the time instead, since the backend's clock runs on while a job is suspended.
  link_->gloo->setTimeout(std::chrono::weeks(3));
}

void Group::connect(c10::Device device, const std::string& backend) const {
  if (device.is_cpu() && !backend.empty() && backend != "gloo") {
    fail_usage("--dist-backend: '", backend, "' is not available on the CPU, which uses gloo");
  }
  if (size_ == 1 || device.is_cpu()) return;
  if (backend == "gloo" && !device.is_cuda()) fail_usage("--dist-backend: gloo cannot carry tensors on ", device);
  if (backend == "gloo") {
    link_->for_devices = {std::shared_ptr<void>(), link_->gloo.get()};  // The link owns it already.
    return;
  }
  link_->for_devices = make_backend(
      {backend, device, link_->open_store(), rank_, size_, link_->stall_seconds + kExtraSecondsForDevices});
  link_->watch->exit_if_unheeded();
}

template <class Collective>
std::function<void()> Group::start(const at::Tensor& tensor, const Collective& collective) const {
  if (size_ == 1) return [] {};
  c10d::Backend* backend = tensor.is_cpu() ? link_->gloo.get() : link_->for_devices.get();
  TORCH_CHECK(backend, "the ranks are not connected on ", tensor.device());
  const c10::intrusive_ptr<c10d::Work> work = collective(*backend);
  if (backend == link_->gloo.get()) return [group = *this, work] { group.wait_for_gloo(work); };
  return [work] { work->wait(); };
}

std::function<void()> Group::start_all_reduce(const at::Tensor& tensor) const {
  std::vector<at::Tensor> tensors{tensor};
  return start(tensor, [&](c10d::Backend& backend) { return backend.allreduce(tensors); });
}

void Group::all_reduce_max(const at::Tensor& tensor) const {
  std::vector<at::Tensor> tensors{tensor};
  start(tensor,
        [&](c10d::Backend& backend) { return backend.allreduce(tensors, {.reduceOp = c10d::ReduceOp::MAX}); })();
}

void Group::broadcast(const at::Tensor& tensor, int64_t root) const {
  std::vector<at::Tensor> tensors{tensor};
  start(tensor, [&](c10d::Backend& backend) { return backend.broadcast(tensors, {.rootRank = root}); })();
}

at::Tensor Group::all_gather(const at::Tensor& rows) const {
  if (size_ == 1) return rows;
  at::Tensor own = rows.contiguous();
  at::Tensor all = rows.new_empty(with_rows(rows, size_ * rows.size(0)));
  if (all.numel() > 0) start(own, [&](c10d::Backend& backend) { return backend._allgather_base(all, own); })();
  return all;
}

at::Tensor Group::all_gather_uneven(const at::Tensor& rows) const {
  if (size_ == 1) return rows;
  const std::vector<int64_t> counts = to_vector<int64_t>(all_gather(to_device(std::vector{rows.size(0)}, at::kCPU)));
  const int64_t most = std::ranges::max(counts);
  const at::Tensor padded = rows.new_zeros(with_rows(rows, most));
  padded.narrow(0, 0, rows.size(0)).copy_(rows);
  const at::Tensor all = all_gather(padded);
  std::vector<at::Tensor> parts(size_);
  for (int64_t rank = 0; rank < size_; ++rank) parts[rank] = all.narrow(0, rank * most, counts[rank]);
  return at::cat(parts);
}

at::Tensor Group::own_slice(const at::Tensor& rows) const {
  TORCH_CHECK(rows.size(0) % size_ == 0, rows.size(0), " rows do not divide among ", size_, " ranks");
  return rows.narrow(0, rank_ * (rows.size(0) / size_), rows.size(0) / size_);
}

void Group::all_gather_in_place(const at::Tensor& rows) const {
  if (size_ == 1) return;
  for_each_piece(own_slice(rows), rows, size_, [&](auto& own, auto& all) {
    start(rows, [&](c10d::Backend& backend) { return backend.allgather(all, own); })();
  });
}

at::Tensor Group::gather(const at::Tensor& slice) const {
  at::Tensor on_host = slice.cpu();  // Rank 0's accelerator may have no room for the whole.
  if (size_ == 1) return on_host;
  at::Tensor whole = is_rank0() ? on_host.new_empty(size_ * slice.size(0)) : at::Tensor();
  for_each_piece(on_host, whole, size_, [this](auto& own, auto& all) { wait_for_gloo(link_->gloo->gather(all, own)); });
  return whole;
}

void Group::check() const {
  if (size_ > 1) link_->watch->check();
}

std::shared_ptr<void> Group::put_off_exit() const { return size_ > 1 ? link_->watch->put_off_exit() : nullptr; }

void Group::wait_for_gloo(const c10::intrusive_ptr<c10d::Work>& work) const {
  Watch& watch = *link_->watch;
  const auto ended = std::make_shared<std::promise<void>>();
  work->getFuture()->addCallback([ended](c10::ivalue::Future& /*result*/) { ended->set_value(); });
  const std::future<void> end = ended->get_future();
  watch.set_waiting(true);
  for (Patience patience(link_->stall_seconds + kExtraSeconds);
       end.wait_for(Patience::kNap) != std::future_status::ready;) {
    watch.check();
    if (!patience.runs_out()) continue;
    throw LostRank(watch.raise(Watch::Trouble::kTimeout, concat("rank ", rank_, " has waited for more than ",
                                                                link_->stall_seconds, " seconds (--stall-timeout)")));
  }
  try {
    work->wait();
  } catch (const std::exception& error) {
    // Gloo's own message starts with its source file, and goes on with advice for its developers.
    const std::string text = describe(error);
    const std::string_view reason = std::string_view(text).substr(text.starts_with('[') ? text.find("] ") + 1 : 0);
    throw LostRank(watch.raise(Watch::Trouble::kBrokenLink,
                               concat("rank ", rank_, " lost a connection (", trim(split(reason, ". ")[0]), ")")));
  }
  watch.set_waiting(false);
}

}  // namespace diptych
