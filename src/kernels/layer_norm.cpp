#include <cmath>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// A row stays in the L1 cache between its passes, so memory is read and written once. The passes that only compute
// fetch what comes next, which keeps the memory busy throughout.
template <class Branch, class Y>
HWY_FLATTEN void forward(const LayerNormForward a, const Rows<Branch> branch, const Rows<Y> y) {
  const auto width = static_cast<float>(a.width);
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t start = row * a.width;
    const int64_t next = start + a.width;
    const float* sum = (branch.data != nullptr ? a.sum : a.x) + start;
    a.mean[row] = sum_over(a.width,
                           [&](auto at) HWY_ATTR {
                             prefetch_to_l2(y[row] + at.index);
                             if (branch.data == nullptr) return at.load(a.x + start);
                             const Vec both = hn::Add(at.load(a.x + start), at.load(branch[row]));
                             at.store(both, a.sum + start);
                             return both;
                           }) /
                  width;
    const Vec mean = splat(a.mean[row]);

    const float squares = sum_over(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(a.x + next + at.index);
      const Vec centred = at.or_else(hn::Sub(at.load(sum), mean), 0);
      return hn::Mul(centred, centred);
    });
    a.rstd[row] = 1 / std::sqrt(squares / width + a.eps);
    const Vec rstd = splat(a.rstd[row]);

    for_vectors(a.width, [&](auto at) HWY_ATTR {
      if (branch.data != nullptr) {
        prefetch_to_l2(branch[row + 1] + at.index);
        prefetch_to_l2(a.sum + next + at.index);
      }
      const Vec unit = hn::Mul(hn::Sub(at.load(sum), mean), rstd);
      at.store(hn::MulAdd(unit, at.load(a.gamma), at.load(a.beta)), y[row]);
    });
  }
}

// With unit = (sum - mean) * rstd and g = dy * gamma: dx = dsum + rstd * (g - mean(g) - unit * mean(g * unit)).
template <class T>
HWY_FLATTEN void backward(const LayerNormBackward a, const Rows<T> dys) {
  const auto width = static_cast<float>(a.width);
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t start = row * a.width;
    const Vec mean = splat(a.mean[row]);
    const Vec rstd = splat(a.rstd[row]);
    Vec g_total = splat(0);
    Vec g_unit_total = splat(0);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(a.dx + start + at.index);
      if (a.dsum != nullptr) prefetch_to_l2(a.dsum + start + at.index);
      const Vec dy = at.load(dys[row]);
      const Vec unit = hn::Mul(hn::Sub(at.load(a.sum + start), mean), rstd);
      const Vec g = hn::Mul(dy, at.load(a.gamma));
      g_total = hn::Add(g_total, g);
      g_unit_total = hn::MulAdd(g, unit, g_unit_total);
      at.store(hn::MulAdd(dy, unit, at.load(a.dgamma)), a.dgamma);
      at.store(hn::Add(dy, at.load(a.dbeta)), a.dbeta);
    });

    const Vec g_mean = splat(sum_of(g_total) / width);
    const Vec g_unit_mean = splat(sum_of(g_unit_total) / width);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(dys[row + 1] + at.index);
      prefetch_to_l2(a.sum + start + a.width + at.index);
      const Vec unit = hn::Mul(hn::Sub(at.load(a.sum + start), mean), rstd);
      const Vec centred = hn::MulSub(at.load(dys[row]), at.load(a.gamma), g_mean);
      const Vec dsum = a.dsum != nullptr ? at.load(a.dsum + start) : splat(0);
      at.store(hn::MulAdd(hn::NegMulAdd(unit, g_unit_mean, centred), rstd, dsum), a.dx + start);
    });
  }
}

void add_layer_norm(const LayerNormForward& a) {
  std::visit([&](auto branch, auto y) { forward(a, branch, y); }, a.branch, a.y);
}

void add_layer_norm_backward(const LayerNormBackward& a) {
  std::visit([&](auto dy) { backward(a, dy); }, a.dy);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(add_layer_norm);
HWY_EXPORT(add_layer_norm_backward);

void add_layer_norm(const LayerNormForward& args) { HWY_DYNAMIC_DISPATCH(add_layer_norm)(args); }

void add_layer_norm_backward(const LayerNormBackward& args) { HWY_DYNAMIC_DISPATCH(add_layer_norm_backward)(args); }

}  // namespace diptych::kernels
#endif
