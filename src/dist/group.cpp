#include "dist/group.h"

#include <ATen/ops/cat.h>

#include <deque>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "base/patience.h"
#include "device/transfer.h"
#include "dist/backends.h"
#include "dist/watch.h"

namespace diptych {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

// What a reduce-scatter on Gloo receives before it is waited for, unless one slice is more.
constexpr int64_t kBytesReceivedEarly = 32 << 20;

// `watch_over` keeps the time instead, since the backend's clock runs on while a job is suspended.
constexpr std::chrono::weeks kNever(3);

// A rank that waits for its own data gives up first, and so can say what it was waiting for.
constexpr double kExtraSeconds = 5;
constexpr double kExtraSecondsForDevices = 60;  // Their backends give up last, since they cannot say who is to blame.

Work post_send(c10d::Backend& backend, const at::Tensor& tensor, int64_t to, int tag) {
  std::vector<at::Tensor> tensors{tensor};
  return backend.send(tensors, static_cast<int>(to), tag);
}

Work post_receive(c10d::Backend& backend, const at::Tensor& tensor, int64_t from, int tag) {
  std::vector<at::Tensor> tensors{tensor};
  return backend.recv(tensors, static_cast<int>(from), tag);
}

at::Tensor as_sum(const at::Tensor& slice) { return slice.to(c10::promoteTypes(slice.scalar_type(), at::kFloat)); }

std::vector<int64_t> with_rows(const at::Tensor& tensor, int64_t rows) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape[0] = rows;
  return shape;
}

}  // namespace

Group::Group(std::shared_ptr<Link> link)
    : link_(std::move(link)), rank_(link_->gloo->getRank()), size_(link_->gloo->getSize()) {
  link_->gloo->setTimeout(kNever);
}

void Group::connect(c10::Device device, const std::string& backend) const {
  if (device.is_cpu() && !backend.empty() && backend != "gloo") {
    fail_usage("--dist-backend: '", backend, "' is not available on the CPU, which uses gloo");
  }
  if (size_ == 1 || device.is_cpu() || link_->for_devices) return;
  link_->device = device;
  link_->backend = backend;
  if (backend == "gloo" && !device.is_cuda()) fail_usage("--dist-backend: gloo cannot carry tensors on ", device);
  if (backend == "gloo") {
    link_->for_devices = {std::shared_ptr<void>(), link_->gloo.get()};  // The link owns it already.
    return;
  }
  link_->for_devices = make_backend(
      {backend, device, link_->open_store(), rank_, size_, link_->stall_seconds + kExtraSecondsForDevices});
  link_->watch->exit_if_unheeded();
}

Group Group::split(const std::function<int64_t(int64_t)>& colour_of) const {
  std::map<int64_t, std::vector<int64_t>> by_colour;
  for (int64_t rank = 0; rank < size_; ++rank) by_colour[colour_of(rank)].push_back(rank);
  const std::vector<int64_t>& members = by_colour[colour_of(rank_)];
  if (members.size() == 1) return {};
  const std::string name = concat("split ", link_->splits++, "/", colour_of(rank_));
  const auto store = [&](const char* use) {
    return c10::make_intrusive<c10d::PrefixStore>(name + use, link_->open_store());
  };
  const int64_t rank = std::ranges::find(members, rank_) - members.begin(), ranks = std::ssize(members);
  const auto link = std::make_shared<Link>(*link_);
  link->gloo = link_->make_gloo(store("/gloo"), rank, ranks);
  if (link_->for_devices.get() == link_->gloo.get()) {
    link->for_devices = {std::shared_ptr<void>(), link->gloo.get()};
  } else if (link_->for_devices) {
    BackendRequest request{link_->backend, link_->device, store("/devices"),
                           rank,           ranks,         link_->stall_seconds + kExtraSecondsForDevices};
    for (const auto& [colour, group] : by_colour) request.groups.push_back(group);
    link->for_devices = make_backend(request);
  }
  return Group(link);
}

c10d::Backend& Group::backend_for(const at::Tensor& tensor) const {
  c10d::Backend* backend = tensor.is_cpu() ? link_->gloo.get() : link_->for_devices.get();
  TORCH_CHECK(backend, "the ranks are not connected on ", tensor.device());
  return *backend;
}

// A ring passes on `times` the share of the tensor that is not this rank's own. With 0, the tensor is sent whole.
void Group::count(const char* name, const at::Tensor& tensor, double times) const {
  if (size_ == 1) return;
  const double share = times > 0 ? times * static_cast<double>(size_ - 1) / static_cast<double>(size_) : 1;
  Sent& sent = (*link_->traffic)[name];
  sent.calls += 1;
  sent.bytes += std::llround(share * static_cast<double>(tensor.nbytes()));
}

template <class Collective>
Group::Wait Group::start(const at::Tensor& tensor, const Collective& collective) const {
  if (size_ == 1) return [] {};
  const Work work = collective(backend_for(tensor));
  if (!goes_over_gloo(tensor)) return [work] { work->wait(); };
  const auto ended = std::make_shared<std::promise<void>>();
  work->getFuture()->addCallback([ended](c10::ivalue::Future& /*result*/) { ended->set_value(); });
  return [group = *this, work, end = ended->get_future().share()] { group.watch_over(end, [&] { work->wait(); }); };
}

Group::Wait Group::start_all_reduce(const at::Tensor& tensor) const {
  count("all-reduce", tensor, 2);
  std::vector<at::Tensor> tensors{tensor};
  return start(tensor, [&](c10d::Backend& backend) { return backend.allreduce(tensors); });
}

void Group::all_reduce_max(const at::Tensor& tensor) const {
  count("all-reduce", tensor, 2);
  std::vector<at::Tensor> tensors{tensor};
  start(tensor,
        [&](c10d::Backend& backend) { return backend.allreduce(tensors, {.reduceOp = c10d::ReduceOp::MAX}); })();
}

void Group::broadcast(const at::Tensor& tensor, int64_t root) const {
  count("broadcast", tensor, 1);
  std::vector<at::Tensor> tensors{tensor};
  start(tensor, [&](c10d::Backend& backend) { return backend.broadcast(tensors, {.rootRank = root}); })();
}

Group::Wait Group::start_send(const at::Tensor& tensor, int64_t to) const {
  count("send", tensor, 0);
  if (goes_over_gloo(tensor)) return waiter_of({post_send(*link_->gloo, tensor.cpu(), to, 0)});
  return start(tensor, [&](c10d::Backend& backend) { return post_send(backend, tensor, to, 0); });
}

void Group::receive(const at::Tensor& tensor, int64_t from) const {
  if (!goes_over_gloo(tensor))
    return start(tensor, [&](c10d::Backend& backend) { return post_receive(backend, tensor, from, 0); })();
  const at::Tensor on_host = tensor.cpu();  // Gloo sends and receives only there.
  waiter_of({post_receive(*link_->gloo, on_host, from, 0)})();
  tensor.copy_(on_host);
}

at::Tensor Group::all_gather(const at::Tensor& rows) const { return start_all_gather(rows)(); }

std::function<at::Tensor()> Group::start_all_gather(const at::Tensor& rows) const {
  if (size_ == 1) return [rows] { return rows; };
  at::Tensor own = rows.contiguous();
  at::Tensor all = rows.new_empty(with_rows(rows, size_ * rows.size(0)));
  if (all.numel() == 0) return [all] { return all; };
  count("all-gather", all, 1);
  const Wait wait = start(own, [&](c10d::Backend& backend) { return backend._allgather_base(all, own); });
  return [wait, all] { return wait(), all; };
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

// Gloo's own all-gather goes through a second buffer, so here the slices are sent straight to their places.
Group::Wait Group::start_all_gather_in_place(const at::Tensor& rows) const {
  if (size_ == 1) return [] {};
  count("all-gather", rows, 1);
  if (!goes_over_gloo(rows)) {
    at::Tensor all = rows, own = own_slice(rows);
    return start(rows, [&](c10d::Backend& backend) { return backend._allgather_base(all, own); });
  }
  const at::Tensor on_host = rows.cpu();
  const std::vector<at::Tensor> slices = on_host.chunk(size_);
  const int tag = new_tag();
  std::vector<Work> transfers;
  for (int64_t i = 1; i < size_; ++i) {
    const int64_t peer = (rank_ + i) % size_;
    transfers.push_back(post_receive(*link_->gloo, slices[peer], peer, tag));
    transfers.push_back(post_send(*link_->gloo, slices[rank_], peer, tag));
  }
  return [wait = waiter_of(transfers), rows, on_host] { wait(), rows.copy_(on_host); };
}

std::function<at::Tensor()> Group::start_reduce_scatter(const at::Tensor& rows) const {
  if (size_ == 1) return [rows] { return as_sum(rows); };
  count("reduce-scatter", rows, 1);
  if (goes_over_gloo(rows))
    return [wait = start_gloo_reduce_scatter(rows.cpu()), device = rows.device()] { return wait().to(device); };
  at::Tensor all = rows, own = rows.new_empty(own_slice(rows).sizes());
  const Wait wait = start(rows, [&](c10d::Backend& backend) { return backend._reduce_scatter_base(own, all); });
  return [wait, own] { return wait(), as_sum(own); };
}

// Gloo's own is an all-reduce, which sends twice as much. Here each slice goes to its owner, who adds them in one
// order.
std::function<at::Tensor()> Group::start_gloo_reduce_scatter(const at::Tensor& rows) const {
  const at::Tensor own = own_slice(rows);
  const std::vector<at::Tensor> slices = rows.chunk(size_);
  const int tag = new_tag();
  const auto receive_from = [group = *this, tag](int64_t distance, const at::Tensor& buffer) {
    const int64_t peer = (group.rank_ + group.size_ - distance) % group.size_;
    return std::pair(buffer, group.waiter_of({post_receive(*group.link_->gloo, buffer, peer, tag)}));
  };
  std::vector<Work> sends;
  std::deque<std::pair<at::Tensor, Wait>> arriving;
  for (int64_t i = 1; i < size_; ++i) {
    if (i == 1 || i * static_cast<int64_t>(own.nbytes()) <= kBytesReceivedEarly)
      arriving.push_back(receive_from(i, own.new_empty(own.sizes())));
    sends.push_back(post_send(*link_->gloo, slices[(rank_ + i) % size_], (rank_ + i) % size_, tag));
  }
  return [=, ranks = size_, sent = waiter_of(sends)]() mutable {
    const at::Tensor sum = as_sum(own);
    for (int64_t next = std::ssize(arriving) + 1; !arriving.empty(); arriving.pop_front()) {
      const auto [buffer, wait] = arriving.front();
      wait();
      sum.add_(buffer);
      if (next < ranks) arriving.push_back(receive_from(next++, buffer));
    }
    sent();
    return sum;
  };
}

// Tag 0 is for plain sends.
int Group::new_tag() const { return static_cast<int>(link_->tags++ % (1 << 30)) + 1; }

// Gloo's sends and receives have no futures, so a thread waits for them.
Group::Wait Group::waiter_of(std::vector<Work> transfers) const {
  return [group = *this, transfers = std::move(transfers)] {
    std::packaged_task<void()> wait([transfers] {
      for (const Work& transfer : transfers) transfer->wait(kNever);
    });
    const std::shared_future<void> end = wait.get_future().share();
    std::thread waiting(std::move(wait));
    const auto let_go = c10::make_scope_exit([&] { waiting.joinable() ? waiting.detach() : void(); });
    group.watch_over(end, [&] { end.get(); });
    waiting.join();
  };
}

std::shared_ptr<void> Group::be_patient(double seconds) const {
  if (size_ == 1) return nullptr;
  return {nullptr, [link = link_, usual = std::exchange(link_->stall_seconds, seconds)](void* /*none*/) {
            link->stall_seconds = usual;
          }};
}

void Group::check() const {
  if (size_ > 1) link_->watch->check();
}

std::shared_ptr<void> Group::put_off_exit() const { return size_ > 1 ? link_->watch->put_off_exit() : nullptr; }

// Once `end` is ready, `finish` throws what went wrong.
void Group::watch_over(const std::shared_future<void>& end, const Wait& finish) const {
  Watch& watch = *link_->watch;
  watch.set_waiting(true);
  for (Patience patience(link_->stall_seconds + kExtraSeconds);
       end.wait_for(Patience::kNap) != std::future_status::ready;) {
    watch.check();
    if (!patience.runs_out()) continue;
    throw LostRank(
        watch.raise(Watch::Trouble::kTimeout, concat("rank ", link_->rank_in_job, " has waited for more than ",
                                                     link_->stall_seconds, " seconds (--stall-timeout)")));
  }
  try {
    finish();
  } catch (const std::exception& error) {
    // Gloo's own message starts with its source file, and goes on with advice for its developers.
    const std::string text = describe(error);
    const std::string_view reason = std::string_view(text).substr(text.starts_with('[') ? text.find("] ") + 1 : 0);
    throw LostRank(watch.raise(Watch::Trouble::kBrokenLink, concat("rank ", link_->rank_in_job, " lost a connection (",
                                                                   trim(diptych::split(reason, ". ")[0]), ")")));
  }
  watch.set_waiting(false);
}

}  // namespace diptych
