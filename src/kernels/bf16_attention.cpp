#include "kernels/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bf16_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Each thread keeps its own working copies, which grow to the largest head. They have room for whole tiles. What lies
// in that room along the depth of a product is zero; elsewhere it may be anything.
template <class T>
class Matrix {
 public:
  void resize(int64_t rows, int64_t columns) {
    const int64_t stride = round_up(columns, kTileSide);
    rows_ = {memory_.reserve(round_up(rows, kTileSide) * stride), stride};
  }

  void assign(FactorOf<Bf16> from, int64_t rows, int64_t columns) {
    resize(rows, columns);
    pack_rows(from, rows, columns, rows_);
  }

  T* operator[](int64_t row) const { return rows_[row]; }
  Rows<T> rows() const { return rows_; }

 private:
  Scratch<T> memory_;
  Rows<T> rows_{};
};

class Panels {
 public:
  void assign(FactorOf<Bf16> from, int64_t depth, int64_t columns) {
    Bf16* values = memory_.reserve(round_up(depth, kDepthStep<Bf16>) * round_up(columns, kTileSide));
    pack_panels(from, depth, columns, values);
    panels_ = in_tile_panels<Bf16>(values, depth);
  }

  const Bf16* at(int64_t column) const { return panels_.from(0, column).data; }

 private:
  Scratch<Bf16> memory_;
  FactorOf<Bf16> panels_{};
};

template <class T>
FactorOf<Bf16> plain(Rows<T> rows) {
  return {rows.data, rows.stride, 1};
}

struct Shape {
  int64_t rows, depth, columns;
};

// c = a * b, or c += a * b.
void multiply(const TileKernels& tiles, const Matrix<Bf16>& a, const Panels& b, Shape shape, bool accumulate,
              Matrix<float>& c) {
  constexpr int64_t kRowStep = 4;  // The library compiles and keeps a kernel for each height.
  c.resize(shape.rows, shape.columns);
  for (int64_t i = 0; i < shape.rows; i += kTileSide) {
    for (int64_t j = 0; j < shape.columns; j += kTileSide) {
      tiles.bf16({.rows = std::min(kTileSide, round_up(shape.rows - i, kRowStep)),
                  .depth = round_up(shape.depth, kDepthStep<Bf16>),
                  .columns = std::min(kTileSide, round_up(shape.columns - j, kTileStep)),
                  .a = a.rows().from(i).as_const(),
                  .b = b.at(j),
                  .accumulate = accumulate,
                  .c = c.rows().from(i, j),
                  .ahead = b.at(j)});
    }
  }
}

HWY_INLINE void store_scaled(const float* from, int64_t width, float scale, Bf16* to) {
  for_vectors(width, [&](auto at) HWY_ATTR { at.store(hn::Mul(Whole{at.index}.load(from), splat(scale)), to); });
}

struct Workspace {
  Matrix<Bf16> left, weights, dscores;
  Panels k, k_transposed, v, right;
  Matrix<float> scores, dweights, out, dk, dv;
};

Workspace& workspace() {
  thread_local Workspace space;
  return space;
}

void attend(const AttentionHead<Bf16>& h, Rows<Bf16> out, Rows<float> lse, const TileKernels& tiles) {
  Workspace& s = workspace();
  s.k_transposed.assign(plain(h.k).transposed(), h.head_width, h.keys);
  s.v.assign(plain(h.v), h.keys, h.head_width);
  for (int64_t first = 0; first < h.queries; first += kTileSide) {
    const int64_t rows = std::min(kTileSide, h.queries - first);
    const int64_t keys = h.keys_seen_by(first + rows - 1);
    s.left.assign(plain(h.q.from(first)), rows, h.head_width);
    multiply(tiles, s.left, s.k_transposed, {rows, h.head_width, keys}, false, s.scores);
    s.weights.resize(rows, keys);
    std::array<float, kTileSide> totals{};
    for (int64_t i = 0; i < rows; ++i) {
      const auto [peak, total] = exponentiate(s.scores[i], round_up(keys, kDepthStep<Bf16>), h.keys_seen_by(first + i),
                                              score_scale(h.head_width), s.weights[i]);
      totals[i] = total;
      *lse[first + i] = peak + std::log(total);
    }
    multiply(tiles, s.weights, s.v, {rows, keys, h.head_width}, false, s.out);
    for (int64_t i = 0; i < rows; ++i) store_scaled(s.out[i], h.head_width, 1 / totals[i], out[first + i]);
  }
}

// From row i of the scores and of dweights to that of the weights, p, and of dscores = p * (dweights - p . dweights).
HWY_INLINE void softmax_backward(Workspace& s, int64_t i, int64_t keys, int64_t visible, float scale, float lse) {
  float *const scores = s.scores[i], *const dweights = s.dweights[i];
  Vec products = splat(0);
  for_keys(keys, visible, [&](Whole at, auto keep) HWY_ATTR {
    const Vec p = hn::IfThenElseZero(keep, exp_of_negative(hn::MulSub(at.load(scores), splat(scale), splat(lse))));
    products = hn::MulAdd(p, hn::IfThenElseZero(keep, at.load(dweights)), products);
    at.store(p, scores);
    at.store(p, s.weights[i]);
  });
  const Vec expected = splat(sum_of(products));
  for_keys(keys, visible, [&](Whole at, auto keep) HWY_ATTR {
    at.store(hn::IfThenElseZero(keep, hn::Mul(at.load(scores), hn::Sub(at.load(dweights), expected))), s.dscores[i]);
  });
}

// dweights = dout v', dv = p' dout, dq = dscores k, dk = dscores' q.
void attend_backward(const AttentionHead<Bf16>& h, const AttentionGradients<Bf16>& g, const TileKernels& tiles) {
  Workspace& s = workspace();
  const float scale = score_scale(h.head_width);
  const int64_t padded_keys = round_up(h.keys, kDepthStep<Bf16>);
  s.k.assign(plain(h.k), h.keys, h.head_width);
  s.k_transposed.assign(plain(h.k).transposed(), h.head_width, h.keys);
  s.v.assign(plain(h.v).transposed(), h.head_width, h.keys);
  for (int64_t first = 0; first < h.queries; first += kTileSide) {
    const int64_t rows = std::min(kTileSide, h.queries - first);
    const FactorOf<Bf16> q = plain(h.q.from(first)), dout = plain(g.dout.from(first));
    const auto by_keys = [&](FactorOf<Bf16> x, const Panels& transposed, Matrix<float>& result) {
      s.left.assign(x, rows, h.head_width);
      multiply(tiles, s.left, transposed, {rows, h.head_width, h.keys}, false, result);
    };
    const auto add_over_queries = [&](const Matrix<Bf16>& by_key, FactorOf<Bf16> x, Matrix<float>& result) {
      s.left.assign(plain(by_key.rows()).transposed(), padded_keys, rows);
      s.right.assign(x, rows, h.head_width);
      multiply(tiles, s.left, s.right, {h.keys, rows, h.head_width}, first > 0, result);
    };
    by_keys(q, s.k_transposed, s.scores);
    by_keys(dout, s.v, s.dweights);
    s.weights.resize(rows, h.keys);
    s.dscores.resize(rows, h.keys);
    for (int64_t i = 0; i < rows; ++i) {
      softmax_backward(s, i, padded_keys, h.keys_seen_by(first + i), scale, *g.lse[first + i]);
    }
    add_over_queries(s.weights, dout, s.dv);
    add_over_queries(s.dscores, q, s.dk);
    multiply(tiles, s.dscores, s.k, {rows, h.keys, h.head_width}, false, s.out);
    for (int64_t i = 0; i < rows; ++i) store_scaled(s.out[i], h.head_width, scale, g.dq[first + i]);
  }
  for (int64_t i = 0; i < h.keys; ++i) {
    store_scaled(s.dk[i], h.head_width, scale, g.dk[i]);
    store_scaled(s.dv[i], h.head_width, 1, g.dv[i]);
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(attend);
HWY_EXPORT(attend_backward);

void attention(const AttentionHead<Bf16>& head, Rows<Bf16> out, Rows<float> lse, const TileKernels& tiles) {
  HWY_DYNAMIC_DISPATCH(attend)(head, out, lse, tiles);
  tiles.release();
}

void attention_backward(const AttentionHead<Bf16>& head, const AttentionGradients<Bf16>& args,
                        const TileKernels& tiles) {
  HWY_DYNAMIC_DISPATCH(attend_backward)(head, args, tiles);
  tiles.release();
}

}  // namespace diptych::kernels
#endif
