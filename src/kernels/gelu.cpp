#include <cmath>
#include <numbers>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gelu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Every form of GELU is x * gate(x), so its derivative is gate(x) + x * slope(x).
template <Gelu kForm>
HWY_INLINE Vec gate(Vec x, Vec& slope) {
  const Vec one = splat(1);
  Vec tail = one;  // gate(-|x|), which keeps its precision where the gate is nearly 0 or 1.
  if constexpr (kForm == Gelu::kRelu) {
    slope = splat(0);
    return hn::IfThenElseZero(hn::Gt(x, splat(0)), one);
  } else if constexpr (kForm != Gelu::kExact) {
    Vec steepness = splat(static_cast<float>(kForm == Gelu::kQuick ? kQuickSteepness : kTanhSteepness));
    Vec inner = hn::Mul(hn::Abs(x), steepness);
    if constexpr (kForm == Gelu::kTanh) {
      // The gate is shut or open long before this bound, which keeps the cube finite.
      const Vec bend = hn::Mul(hn::Min(hn::Mul(x, x), splat(1e4F)), splat(static_cast<float>(kTanhCubic)));
      inner = hn::MulAdd(inner, bend, inner);
      steepness = hn::Mul(steepness, hn::MulAdd(bend, splat(3), one));
    }
    const Vec e = exp_of_negative(hn::Neg(inner));
    tail = hn::Div(e, hn::Add(one, e));
    slope = hn::Mul(hn::Mul(tail, hn::Sub(one, tail)), steepness);
  } else {
    // Abramowitz and Stegun 26.2.17: the normal distribution to within 7.5e-8.
    constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    slope = hn::Mul(exp_of_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F))), splat(kDensityAtZero));
    const Vec t = hn::Div(one, hn::MulAdd(hn::Abs(x), splat(0.2316419F), one));
    Vec series = hn::MulAdd(splat(1.330274429F), t, splat(-1.821255978F));
    series = hn::MulAdd(series, t, splat(1.781477937F));
    series = hn::MulAdd(series, t, splat(-0.356563782F));
    series = hn::MulAdd(series, t, splat(0.319381530F));
    tail = hn::Mul(hn::Mul(series, t), slope);
  }
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(one, tail));
}

#if DIPTYCH_TARGET_IS_AVX512
// Results in bf16 need less precision, and AVX-512 looks up one of 16 values in an instruction. So gate(-|x|) is a
// cubic in |x| on each of 15 pieces, and zero on the last. That takes half the instructions, and no division.
constexpr int kPieces = 16, kTerms = 4;
using PieceTable = std::array<std::array<float, kPieces>, kTerms>;  // From the constant term up.

// Piece i is centred on i widths. Where the last begins, |x| times the gate is below 1e-6.
template <Gelu kForm>
constexpr float kPieceWidth = kForm == Gelu::kQuick ? 0.66F : 0.36F;

// Each cubic meets the gate at its piece's Chebyshev nodes.
template <Gelu kForm>
PieceTable fit_pieces() {
  PieceTable table{};
  for (int piece = 0; piece < kPieces - 1; ++piece) {
    const double low = std::max(piece - 0.5, 0.0) * kPieceWidth<kForm>, high = (piece + 0.5) * kPieceWidth<kForm>;
    std::array<double, kTerms> nodes{}, terms{};
    for (int i = 0; i < kTerms; ++i) {
      nodes[i] = static_cast<float>(std::lerp(low, high, 0.5 + 0.5 * std::cos(std::numbers::pi * (i + 0.5) / kTerms)));
      Vec slope = splat(0);
      terms[i] = hn::GetLane(gate<kForm>(splat(static_cast<float>(-nodes[i])), slope));
    }
    // Newton's divided differences, which are then multiplied out.
    for (int order = 1; order < kTerms; ++order) {
      for (int i = kTerms - 1; i >= order; --i) terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order]);
    }
    for (int order = kTerms - 2; order >= 0; --order) {
      for (int i = order; i < kTerms - 1; ++i) terms[i] -= nodes[order] * terms[i + 1];
    }
    for (int i = 0; i < kTerms; ++i) table[i][piece] = static_cast<float>(terms[i]);
  }
  return table;
}

template <Gelu kForm>
HWY_INLINE auto piecewise_gate() {
  static const PieceTable table = fit_pieces<kForm>();
  std::array<Vec, kTerms> terms{};
  for (int i = 0; i < kTerms; ++i) terms[i] = load_vector(table[i].data());
  return [terms](Vec x) HWY_ATTR {
    const Vec t = hn::Min(hn::Abs(x), splat((kPieces - 1) * kPieceWidth<kForm>));
    // Adding 2^23 rounds to a whole number, and leaves it in the lowest bits.
    const auto bits = hn::BitCast(Bits(), hn::MulAdd(t, splat(1 / kPieceWidth<kForm>), splat(0x1p23F)));
    const auto piece = hn::IndicesFromVec(Floats(), hn::And(bits, hn::Set(Bits(), kPieces - 1)));
    const auto term = [&](int i) HWY_ATTR { return hn::TableLookupLanes(terms[i], piece); };
    const Vec tail = hn::MulAdd(hn::MulAdd(hn::MulAdd(term(3), t, term(2)), t, term(1)), t, term(0));
    return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
  };
}
#endif

// The cubics' slopes are too rough for gradients. So they serve only where sums in fp32 go straight to bf16, which
// training never does: it keeps its input in bf16 for the backward pass.
template <Gelu kForm, class X, class Y>
HWY_INLINE auto forward_gate() {
#if DIPTYCH_TARGET_IS_AVX512
  if constexpr (std::is_same_v<X, const float> && std::is_same_v<Y, Bf16> && kForm != Gelu::kRelu)
    return piecewise_gate<kForm>();
  else
#endif
    return [](Vec x) HWY_ATTR {
      Vec slope = x;
      return gate<kForm>(x, slope);
    };
}

template <Gelu kForm, class X, class Y>
HWY_FLATTEN void gelu_forward(const BiasGeluForward a, const Rows<X> xs, const Rows<Y> ys) {
  const auto gate_of = forward_gate<kForm, X, Y>();
  for (int64_t row = 0; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec x = hn::Add(at.load(xs[row]), at.load(a.bias));
      at.store(hn::Mul(x, gate_of(x)), ys[row]);
    });
  }
}

template <Gelu kForm, class Dy, class X>
HWY_FLATTEN void gelu_backward(const BiasGeluBackward a, const Rows<Dy> dys, const Rows<const X> xs) {
  const Rows<X> dxs = std::get<Rows<X>>(a.dx);
  for (int64_t row = 0; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec x = hn::Add(at.load(xs[row]), at.load(a.bias));
      Vec slope = x;
      const Vec open = gate<kForm>(x, slope);
      const Vec dx = hn::Mul(at.load(dys[row]), hn::MulAdd(x, slope, open));
      at.store(dx, dxs[row]);
      at.store(hn::Add(dx, at.load(a.dbias)), a.dbias);
      if (a.y.data != nullptr) at.store(hn::Mul(x, open), a.y[row]);
    });
  }
}

template <Gelu kForm>
using Form = std::integral_constant<Gelu, kForm>;

// The form as a type, so that one visit chooses it together with the types of the rows.
std::variant<Form<Gelu::kExact>, Form<Gelu::kQuick>, Form<Gelu::kTanh>, Form<Gelu::kRelu>> as_type(Gelu form) {
  if (form == Gelu::kExact) return Form<Gelu::kExact>();
  if (form == Gelu::kQuick) return Form<Gelu::kQuick>();
  if (form == Gelu::kRelu) return Form<Gelu::kRelu>();
  return Form<Gelu::kTanh>();
}

void bias_gelu(const BiasGeluForward& a) {
  std::visit([&]<Gelu kForm>(Form<kForm>, auto x, auto y) { gelu_forward<kForm>(a, x, y); }, as_type(a.form), a.x, a.y);
}

void bias_gelu_backward(const BiasGeluBackward& a) {
  std::visit([&]<Gelu kForm>(Form<kForm>, auto dy, auto x) { gelu_backward<kForm>(a, dy, x); }, as_type(a.form), a.dy,
             a.x);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(bias_gelu);
HWY_EXPORT(bias_gelu_backward);

void bias_gelu(const BiasGeluForward& args) { HWY_DYNAMIC_DISPATCH(bias_gelu)(args); }
void bias_gelu_backward(const BiasGeluBackward& args) { HWY_DYNAMIC_DISPATCH(bias_gelu_backward)(args); }

}  // namespace diptych::kernels
#endif
