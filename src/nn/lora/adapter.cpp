#include "nn/lora/adapter.h"

#include <ATen/ops/cat.h>

#include "io/digest.h"
#include "nn/lora/dropout.h"
#include "ops/convolution.h"
#include "ops/matmul.h"

namespace diptych {
namespace {

at::Tensor as_rows(const at::Tensor& x) { return x.flatten(0, -2); }

// a' * b, in fp32 whatever their type.
at::Tensor summed_over_rows(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor sum = a.new_empty({a.size(1), b.size(1)}, at::kFloat);
  ops::matmul_into(sum, a.t(), b);
  return sum;
}

}  // namespace

// As in PEFT, A starts as PyTorch starts any layer, and B as zeros.
void Adapter::attach(const LoraOptions& options, const std::function<bool(LoraTarget, const std::string&)>& wants) {
  options_ = options;
  salt_ = static_cast<uint32_t>(digest_of({weight_.name()}));
  std::vector<int64_t> down_shape = weight_.shape();
  down_shape[0] = options.rank;
  for (int64_t i = 0; i < std::ssize(roles); ++i) {
    const std::string part = roles.size() > 1 ? concat('.', to_name(kLoraTargetNames, roles[i])) : "";
    if (!wants(roles[i], weight_.name() + part)) continue;
    const auto factor = [&](std::string_view ending, const std::vector<int64_t>& shape, Init init) {
      Parameter& made = declare(concat("weight", part, ending), shape, init);
      made.stays_whole = true;
      return &made;
    };
    parts_.push_back({i * outputs_of_part(),
                      factor(kLoraDown, down_shape, Init::by_fan_in(weight_.size() / weight_.shape()[0])),
                      factor(kLoraUp, {outputs_of_part(), options.rank}, Init::constant(0))});
  }
}

at::Tensor Adapter::place_in(const at::Tensor& up, const Pass& pass, int64_t index) const {
  return up.narrow(0, parts_[pass.parts[index]].first_output - pass.first_output, outputs_of_part())
      .narrow(1, index * options_.rank, options_.rank);
}

// All parts share two thin products, so that x and y each cross memory once.
Adapter::Pass Adapter::add_to(const at::Tensor& y, const at::Tensor& x, int64_t first_output) const {
  Pass pass{first_output};
  std::vector<at::Tensor> downs;
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].first_output < first_output || parts_[i].first_output >= first_output + y.size(-1)) continue;
    pass.parts.push_back(i);
    downs.push_back(parts_[i].down->value());
  }
  if (downs.empty()) return pass;
  pass.down = at::cat(downs).to(y.scalar_type());
  pass.up = y.new_zeros({y.size(-1), pass.down.size(0)});
  for (int64_t i = 0; i < std::ssize(downs); ++i)
    place_in(pass.up, pass, i).copy_(parts_[pass.parts[i]].up->value().mul(options_.scale()));
  pass.mask = LoraDropout::mask(x.size(0), options_.dropout, salt_);
  const at::Tensor input = ops::dropout(x.detach(), pass.mask), rows = as_rows(y);
  pass.hidden =
      stride_ > 0 ? as_rows(ops::convolution(input, pass.down, stride_)) : ops::matmul(input, pass.down.flatten(1).t());
  ops::matmul_into(rows, pass.hidden, pass.up.t(), rows);
  return pass;
}

std::vector<at::Tensor> Adapter::leaves(const Pass& pass) const {
  std::vector<at::Tensor> found;
  for (const size_t i : pass.parts) found.insert(found.end(), {parts_[i].down->leaf(), parts_[i].up->leaf()});
  return found;
}

void Adapter::backward(const Pass& pass, const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dx) const {
  const at::Tensor input = ops::dropout(x, pass.mask), dhidden = ops::matmul(as_rows(dy), pass.up);
  const at::Tensor dup = summed_over_rows(pass.hidden, as_rows(dy)).mul_(options_.scale()).t();
  at::Tensor ddown, dinput;
  if (stride_ > 0) {
    ddown = x.new_zeros(pass.down.sizes(), at::kFloat);
    dinput = ops::convolution_backward(dhidden.unflatten(0, dy.sizes().slice(0, 3)), input, pass.down, stride_, ddown,
                                       dx.defined());
  } else {
    ddown = summed_over_rows(dhidden, input).view(pass.down.sizes());
    if (dx.defined() && pass.mask.rate == 0) ops::matmul_into(dx, dhidden, pass.down.flatten(1), dx);
    if (dx.defined() && pass.mask.rate > 0) dinput = ops::matmul(dhidden, pass.down.flatten(1));
  }
  if (dinput.defined()) dx.add_(ops::dropout(dinput, pass.mask));
  for (int64_t i = 0; i < std::ssize(pass.parts); ++i) {
    parts_[pass.parts[i]].down->grad().add(ddown.narrow(0, i * options_.rank, options_.rank));
    parts_[pass.parts[i]].up->grad().add(place_in(dup, pass, i));
  }
}

}  // namespace diptych
