#pragma once

#include <span>

#include "device/runtime.h"
#include "ops/checks/trials.h"

namespace diptych {

// The losses are made of a device's own operators, and are checked as ops/checks/self_check.h describes.

enum class Loss : uint8_t { kSoftmax, kSigmoid, kCrossEntropy };

// In that order.
std::span<const ops::Trial> loss_trials();

// Fails if an accelerator gets it wrong.
void check_loss(Loss loss, const Runtime& runtime);

}  // namespace diptych
