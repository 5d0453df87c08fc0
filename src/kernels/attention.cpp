#include "kernels/attention.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/softmax-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Queries are taken this many at a time, so that their scores stay in the L2 cache for sequences of any length.
constexpr int64_t kQueryTile = 64;

// A working copy of a small matrix, with room to compute whole tiles at its edge. What lies in that room is never
// summed over, so it may be anything. Each thread keeps its own, and they grow to the largest head.
class Panel {
 public:
  void resize(int64_t rows, int64_t columns) {
    stride_ = round_up(columns, tile_columns());
    values_ = memory_.reserve(rows * stride_);
  }

  void assign(Rows<const float> from, int64_t rows, int64_t columns, float scale = 1) {
    resize(rows, columns);
    for (int64_t i = 0; i < rows; ++i) {
      for_vectors(columns, [&](auto at) HWY_ATTR {
        Whole{at.index}.store(hn::Mul(at.load(from[i]), splat(scale)), (*this)[i]);
      });
    }
  }

  void copy_to(Rows<float> to, int64_t rows, int64_t columns, float scale = 1) const {
    for (int64_t i = 0; i < rows; ++i) {
      for_vectors(columns,
                  [&](auto at) HWY_ATTR { at.store(hn::Mul(Whole{at.index}.load((*this)[i]), splat(scale)), to[i]); });
    }
  }

  float* operator[](int64_t row) const { return values_ + row * stride_; }
  int64_t stride() const { return stride_; }
  Rows<const float> strip(int64_t first_column) const { return {values_ + first_column, stride_}; }

 private:
  Scratch<float> memory_;
  float* values_ = nullptr;
  int64_t stride_ = 0;
};

// The same for the keys or the values as a right factor. They outgrow the L1 cache, so they lie in strips of a tile's
// width, each of which is read straight through.
class Strips {
 public:
  void assign(Rows<const float> from, int64_t rows, int64_t columns) {
    resize(rows, columns);
    for (int64_t j = 0; j < columns; j += tile_columns()) {
      for (int64_t i = 0; i < rows; ++i) {
        for_vectors(std::min(tile_columns(), columns - j), [&](auto at) HWY_ATTR {
          Whole{at.index}.store(at.load(from[i] + j), values_ + j * rows + i * tile_columns());
        });
      }
    }
  }

  void assign_transposed(Rows<const float> from, int64_t rows, int64_t columns) {
    resize(/*rows=*/columns, /*columns=*/rows);
    for (int64_t j = 0; j < rows; j += tile_columns())
      transpose(from.from(j), std::min(tile_columns(), rows - j), columns, {values_ + j * columns, tile_columns()});
  }

  Rows<const float> strip(int64_t first_column) const { return {values_ + first_column * rows_, tile_columns()}; }

 private:
  void resize(int64_t rows, int64_t columns) {
    rows_ = rows;
    values_ = memory_.reserve(rows * round_up(columns, tile_columns()));
  }

  Scratch<float> memory_;
  float* values_ = nullptr;
  int64_t rows_ = 0;
};

Factor plain(const Panel& panel) { return {panel[0], panel.stride(), 1}; }
Factor transposed(const Panel& panel) { return {panel[0], 1, panel.stride()}; }

struct Shape {
  int64_t rows, depth, columns;
};

// c = a * b, or c += a * b. The longer side is the outer loop, so that the factor that is read many times is the small
// one.
template <class Right>
void multiply(Factor a, const Right& b, Shape shape, bool accumulate, Panel& c) {
  c.resize(shape.rows, shape.columns);
  const int64_t width = round_up(shape.columns, tile_columns());
  const int64_t band = shape.columns > shape.rows ? wide_tile_columns() : width;
  for (int64_t first = 0; first < width; first += band) {
    const int64_t end = std::min(first + band, width);
    for (int64_t i = 0, rows = 0; i < shape.rows; i += rows) {
      rows = next_tile_rows(shape.rows - i, kTileRows);
      for (int64_t j = first, columns = 0; j < end; j += columns) {
        columns = next_tile_columns(end - j);
        multiply_tile(rows, columns,
                      {.depth = shape.depth,
                       .a = a.from(i, 0).data,
                       .a_row_step = a.row_step,
                       .a_column_step = a.column_step,
                       .b = b.strip(j),
                       .panel_step = b.strip(tile_columns()).data - b.strip(0).data,
                       .start = {accumulate ? c[i] + j : nullptr, c.stride()},
                       .c = {c[i] + j, c.stride()},
                       .ahead = b.strip(j).data});
      }
    }
  }
}

struct Panels {
  Strips k, k_transposed, v;
  Panel q, scores, out;
  Panel dout, dscores, dk, dv;
};

Panels& scratch() {
  thread_local Panels panels;
  return panels;
}

// Turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
float softmax(float* scores, int64_t keys, int64_t visible) {
  const auto [peak, total] = exponentiate(scores, keys, visible, 1, scores);
  const Vec share = splat(1 / total);
  for_keys(keys, visible, [&](Whole at, auto /*keep*/) HWY_ATTR { at.store(hn::Mul(at.load(scores), share), scores); });
  return peak + std::log(total);
}

void attention(const AttentionHead<float>& h, Rows<float> out, Rows<float> lse) {
  Panels& s = scratch();
  s.k_transposed.assign_transposed(h.k, h.keys, h.head_width);
  s.v.assign(h.v, h.keys, h.head_width);
  for (int64_t first = 0; first < h.queries; first += kQueryTile) {
    const int64_t rows = std::min(kQueryTile, h.queries - first);
    const int64_t keys = h.keys_seen_by(first + rows - 1);
    s.q.assign(h.q.from(first), rows, h.head_width, score_scale(h.head_width));
    multiply(plain(s.q), s.k_transposed, {rows, h.head_width, keys}, false, s.scores);
    for (int64_t i = 0; i < rows; ++i) *lse[first + i] = softmax(s.scores[i], keys, h.keys_seen_by(first + i));
    multiply(plain(s.scores), s.v, {rows, keys, h.head_width}, false, s.out);
    s.out.copy_to(out.from(first), rows, h.head_width);
  }
}

float dot(const float* a, const float* b, int64_t length) {
  Vec total = splat(0);
  for_vectors(length, [&](auto at) HWY_ATTR { total = hn::MulAdd(at.load(a), at.load(b), total); });
  return sum_of(total);
}

// With p = softmax(scores): dv = p' dout, dscores = p * (dout v' - dout . out), dq = dscores k, dk = dscores' q.
void attention_backward(const AttentionHead<float>& h, const AttentionGradients<float>& g) {
  Panels& s = scratch();
  s.k.assign(h.k, h.keys, h.head_width);
  s.k_transposed.assign_transposed(h.k, h.keys, h.head_width);
  s.v.assign_transposed(h.v, h.keys, h.head_width);
  for (int64_t first = 0; first < h.queries; first += kQueryTile) {
    const int64_t rows = std::min(kQueryTile, h.queries - first);
    s.q.assign(h.q.from(first), rows, h.head_width, score_scale(h.head_width));
    s.dout.assign(g.dout.from(first), rows, h.head_width);
    multiply(plain(s.q), s.k_transposed, {rows, h.head_width, h.keys}, false, s.scores);
    multiply(plain(s.dout), s.v, {rows, h.head_width, h.keys}, false, s.dscores);
    for (int64_t i = 0; i < rows; ++i) {
      const Vec lse = splat(*g.lse[first + i]);
      const Vec expected = splat(dot(g.dout[first + i], g.out[first + i], h.head_width));
      for_keys(h.keys, h.keys_seen_by(first + i), [&](Whole at, auto keep) HWY_ATTR {
        const Vec p = hn::IfThenElseZero(keep, exp_of_negative(hn::Sub(at.load(s.scores[i]), lse)));
        at.store(p, s.scores[i]);
        at.store(hn::Mul(p, hn::Sub(at.load(s.dscores[i]), expected)), s.dscores[i]);
      });
    }
    multiply(transposed(s.scores), s.dout, {h.keys, rows, h.head_width}, first > 0, s.dv);
    multiply(transposed(s.dscores), s.q, {h.keys, rows, h.head_width}, first > 0, s.dk);
    multiply(plain(s.dscores), s.k, {rows, h.keys, h.head_width}, false, s.out);
    s.out.copy_to(g.dq.from(first), rows, h.head_width, score_scale(h.head_width));
  }
  s.dk.copy_to(g.dk, h.keys, h.head_width);
  s.dv.copy_to(g.dv, h.keys, h.head_width);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(attention);
HWY_EXPORT(attention_backward);

void attention(const AttentionHead<float>& head, Rows<float> out, Rows<float> lse) {
  HWY_DYNAMIC_DISPATCH(attention)(head, out, lse);
}

void attention_backward(const AttentionHead<float>& head, const AttentionGradients<float>& args) {
  HWY_DYNAMIC_DISPATCH(attention_backward)(head, args);
}

}  // namespace diptych::kernels
#endif
