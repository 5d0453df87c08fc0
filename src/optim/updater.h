#pragma once

#include "optim/grad_scaler.h"
#include "optim/optimizer.h"

namespace diptych {

// From gradients to an update: unscales and clips them, and skips the step unless they and the loss are finite. All of
// that is decided on the device, so the host can go on queueing work, and ask later what became of each step.
class Updater {
 public:
  enum class Outcome : uint8_t {
    kTaken,
    kScaleTooLarge,  // The usual price of looking for the largest loss scale.
    kGradientNotFinite,
    kLossNotFinite,
  };

  Updater(ParameterStore& store, const UpdateRule& options, std::optional<double> max_norm = {});

  // What the loss is to be multiplied by before the backward pass.
  const at::Tensor& loss_scale() const { return scaler_ ? scaler_->scale() : one_; }

  void update(const at::Tensor& loss, double lr);

  // Of each update since the last call. Waits for the device.
  std::vector<Outcome> take_outcomes();

  Optimizer& optimizer() { return optimizer_; }
  std::optional<GradScaler>& scaler() { return scaler_; }  // Only with fp16.

 private:
  ParameterStore& store_;
  std::optional<double> max_norm_;
  Optimizer optimizer_;
  std::optional<GradScaler> scaler_;
  at::Tensor one_;
  std::vector<at::Tensor> records_;  // For each update: the loss, the gradient's size, and the loss scale.
};

}  // namespace diptych
