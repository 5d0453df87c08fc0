// torch_npu._C of the stand-in, with its HCCL.
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "npu/runtime.h"

namespace pretend_npu {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

// Results reach the device only when they are waited for.
class Pending : public c10d::Work {
 public:
  static at::Tensor read(const at::Tensor& tensor) {
    TORCH_CHECK(tensor.is_privateuseone(), "HCCL was given a tensor on ", tensor.device());
    return on_host(tensor).clone();
  }

  at::Tensor stage(const at::Tensor& tensor) {
    const at::Tensor copy = read(tensor);
    return staged_.emplace_back(on_host(tensor), copy).second;
  }

  std::vector<at::Tensor> stage(const std::vector<at::Tensor>& tensors) {
    std::vector<at::Tensor> copies;
    copies.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) copies.push_back(stage(tensor));
    return copies;
  }

  bool wait(std::chrono::milliseconds timeout) override {
    sent->wait(timeout);
    for (const auto& [target, copy] : staged_) target.copy_(copy);
    return true;
  }

  c10::intrusive_ptr<c10d::Work> sent;

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> staged_;
};

// Over Gloo. Like the vendor's it has no setTimeout, and like its older releases no gather.
class Hccl : public c10d::Backend {
 public:
  explicit Hccl(c10d::Backend* gloo)
      : Backend(gloo->getRank(), gloo->getSize()), gloo_(c10::intrusive_ptr<Backend>::reclaim_copy(gloo)) {}

  const std::string getBackendName() const override { return "hccl"; }
  void setSequenceNumberForGroup() override {}

  Work allreduce(std::vector<at::Tensor>& tensors, const c10d::AllreduceOptions& options) override {
    return start("allreduce", [&](Pending& work) {
      std::vector<at::Tensor> staged = work.stage(tensors);
      return gloo_->allreduce(staged, options);
    });
  }

  Work broadcast(std::vector<at::Tensor>& tensors, const c10d::BroadcastOptions& options) override {
    return start("broadcast", [&](Pending& work) {
      std::vector<at::Tensor> staged = work.stage(tensors);
      return gloo_->broadcast(staged, options);
    });
  }

  Work send(std::vector<at::Tensor>& tensors, int to, int tag) override {
    return start("send", [&](Pending& /*work*/) {
      std::vector<at::Tensor> staged{Pending::read(tensors.at(0))};
      return gloo_->send(staged, to, tag);
    });
  }

  Work recv(std::vector<at::Tensor>& tensors, int from, int tag) override {
    return start("recv", [&](Pending& work) {
      std::vector<at::Tensor> staged = work.stage(tensors);
      return gloo_->recv(staged, from, tag);
    });
  }

  Work _reduce_scatter_base(at::Tensor& own, at::Tensor& all, const c10d::ReduceScatterOptions& options) override {
    return start("reduce_scatter_base", [&](Pending& work) {
      at::Tensor input = Pending::read(all), output = work.stage(own);
      return gloo_->_reduce_scatter_base(output, input, options);
    });
  }

  Work _allgather_base(at::Tensor& all, at::Tensor& own, const c10d::AllgatherOptions& options) override {
    return start("allgather_base", [&](Pending& work) {
      at::Tensor input = work.stage(own), output = work.stage(all);
      return gloo_->_allgather_base(output, input, options);
    });
  }

 private:
  static Work start(const std::string& name, const std::function<Work(Pending&)>& send) {
    count("hccl: " + name);
    const auto work = c10::make_intrusive<Pending>();
    work->sent = send(*work);
    return work;
  }

  c10::intrusive_ptr<Backend> gloo_;
};

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.attr("DEVICES") = int{kDevices};
  module.def("start", start).def("count", count).def("counts", counts);
  module.def("on_host", on_host).def("on_device", on_device);
  pybind11::class_<Hccl, c10d::Backend, c10::intrusive_ptr<Hccl>>(module, "Hccl").def(pybind11::init<c10d::Backend*>());
}

}  // namespace pretend_npu
