#include "kernels/matmul.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "kernels/tiled_product.h"
#include "support/instruction_sets.h"

// On buffers of exactly the right size, so that the sanitizers see any access past an edge. Small whole numbers make
// every sum exact.
namespace diptych::testing {
namespace {

using Floats = std::vector<float>;
using kernels::Factor;

class Matmul : public OnEachInstructionSet {};

struct Shape {
  int64_t rows, depth, columns;
};
// Each edge of a tile, a block and the streaming form.
constexpr std::array<Shape, 11> kShapes{{{1, 1, 1},
                                         {6, 35, 64},
                                         {9, 850, 130},
                                         {129, 18, 230},
                                         {2, 3, 5},
                                         {6, 4, 32},
                                         {7, 9, 33},
                                         {11, 801, 17},
                                         {50, 13, 101},
                                         {131, 6, 99},
                                         {5, 1700, 3}}};

template <class T>
std::vector<T> whole_numbers(int64_t count, int least, int most, int64_t seed) {
  Random random(Draw::kAugmentation, {seed});
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(least + static_cast<int64_t>(random.below(int64_t{most} - least + 1)));
  return values;
}

void check_product(Shape shape, bool transpose_a, bool transpose_b, bool pack) {
  const auto [rows, depth, columns] = shape;
  const Floats left = whole_numbers<float>(rows * depth, -9, 9, 1),
               right = whole_numbers<float>(depth * columns, -9, 9, 2);
  Factor a = transpose_a ? Factor{left.data(), 1, rows} : Factor{left.data(), depth, 1};
  Factor b = transpose_b ? Factor{right.data(), 1, depth} : Factor{right.data(), columns, 1};
  Floats c = whole_numbers<float>(rows * columns, -9, 9, 3);
  Floats expected = c;
  for (int64_t i = 0; i < rows * columns; ++i) {
    for (int64_t k = 0; k < depth; ++k) expected[i] += *a.from(i / columns, k).data * *b.from(k, i % columns).data;
  }
  Floats strips(round_up(rows, kernels::kTileRows) * depth, NAN);
  Floats panels(round_up(columns, kernels::panel_columns()) * depth, NAN);
  if (pack) {
    kernels::pack_panels(b, depth, columns, panels.data());
    b = kernels::in_panels(panels.data(), depth);
  }
  if (pack && transpose_a) {
    kernels::pack_strips(a, rows, depth, 0, depth / 2, strips.data());
    kernels::pack_strips(a, rows, depth, depth / 2, depth, strips.data());
    a = kernels::in_strips(strips.data(), depth);
  }
  kernels::multiply({rows, depth, columns, a, b, {c.data(), columns}, {c.data(), columns}});
  EXPECT_EQ(c, expected) << rows << " x " << depth << " x " << columns;
}

// Each edge of a tile, of a chunk of the depth, and of a block of chunked rows.
constexpr std::array<Shape, 8> kTiledShapes{
    {{1, 1, 1}, {2, 3, 5}, {64, 64, 64}, {17, 33, 65}, {50, 2100, 70}, {131, 6, 99}, {70, 160, 800}, {530, 2050, 2}}};

// Takes the result in two parts, and adds what it is given, so that a strip that comes twice or never shows.
template <class Multiply>
Floats tiled_result(Shape shape, const Multiply& multiply) {
  Floats c(shape.rows * shape.columns);
  const kernels::Epilogue add = [&](const kernels::ResultBlock& strip, kernels::Rows<const float> sums) {
    for (int64_t i = 0; i < strip.rows; ++i) {
      for (int64_t j = 0; j < strip.columns; ++j)
        c.at((strip.row + i) * shape.columns + strip.column + j) += sums[i][j];
    }
  };
  const int64_t cut = std::min(shape.columns, kernels::kTileSide);
  multiply({0, shape.rows, 0, cut}, add);
  if (cut < shape.columns) multiply({0, shape.rows, cut, shape.columns - cut}, add);
  return c;
}

// Each row of `a` is a multiple of one pattern, so the expected product needs only one row's sums.
void check_bf16_product(Shape shape, bool transpose_a, bool transpose_b, bool pack) {
  using kernels::Bf16;
  const int64_t rows = shape.rows, depth = shape.depth, columns = shape.columns;
  const auto narrow = [](int64_t value) { return Bf16(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16); };
  const auto pattern = whole_numbers<int64_t>(depth, -9, 9, 1),
             values = whole_numbers<int64_t>(depth * columns, -9, 9, 2);
  std::vector<Bf16> left(rows * depth), right(depth * columns);
  const kernels::FactorOf<Bf16> a{left.data(), transpose_a ? 1 : depth, transpose_a ? rows : 1};
  kernels::FactorOf<Bf16> b{right.data(), transpose_b ? 1 : columns, transpose_b ? depth : 1};
  Floats sums(columns), expected;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < rows; ++i) left[i * a.row_step + k * a.column_step] = narrow((1 + i % 7) * pattern[k]);
    for (int64_t j = 0; j < columns; ++j) {
      right[k * b.row_step + j * b.column_step] = narrow(values[k * columns + j]);
      sums[j] += static_cast<float>(pattern[k] * values[k * columns + j]);
    }
  }
  for (int64_t i = 0; i < rows * columns; ++i)
    expected.push_back(static_cast<float>(1 + i / columns % 7) * sums[i % columns]);
  std::vector<Bf16> panels(round_up(columns, kernels::kTileSide) * round_up(depth, kernels::kDepthStep<Bf16>),
                           Bf16{0x7fc0});
  if (pack) {
    kernels::pack_panels(b, depth, columns, panels.data());
    b = kernels::in_tile_panels<Bf16>(panels.data(), depth);
  }
  const Floats c = tiled_result(shape, [&](const kernels::ResultBlock& part, const kernels::Epilogue& epilogue) {
    kernels::multiply({rows, depth, columns, a, b}, part, {}, epilogue);
  });
  EXPECT_EQ(c, expected) << rows << " x " << depth << " x " << columns;
}

// Levels of `a` are between `least` and 127, and those of `b` between `sign` times `least` - 64 and 63.
void check_integer_product(Shape shape, int least, int sign) {
  constexpr int64_t kWidth = kernels::kTileSide;
  const int64_t rows = shape.rows, columns = shape.columns, depth = kernels::levels_for(shape.depth);
  const int64_t stride = kernels::left_row_bytes(depth), padded = round_up(columns, kWidth);
  auto a = whole_numbers<int8_t>(rows * stride, least, 127, 1);
  auto b = whole_numbers<int8_t>(padded * depth, least - 64, 63, 2);
  for (int8_t& level : b) level = static_cast<int8_t>(level * sign);
  const auto excess = whole_numbers<int32_t>(padded, -99, 99, 3);
  const Floats a_scales = whole_numbers<float>(rows, 1, 2, 4), b_scales = whole_numbers<float>(padded, 1, 2, 5);
  Floats expected;
  for (int64_t i = 0; i < rows; ++i) {
    std::ranges::copy(std::bit_cast<std::array<int8_t, 4>>(a_scales[i]), &a[i * stride + depth]);
    for (int64_t j = 0; j < columns; ++j) {
      int32_t sum = -excess[j];
      const int8_t *row = &a[i * stride], *column = &b[j / kWidth * kWidth * depth + j % kWidth * 4];
      for (int64_t k = 0; k < depth; ++k) sum += row[k] * column[k / 4 * 4 * kWidth + k % 4];
      expected.push_back(static_cast<float>(sum) * a_scales[i] * b_scales[j]);
    }
  }
  const Floats c = tiled_result(shape, [&](const kernels::ResultBlock& part, const kernels::Epilogue& epilogue) {
    kernels::multiply({rows, depth, columns, {a.data(), stride, 1}, kernels::in_tile_panels<int8_t>(b.data(), depth)},
                      {b_scales.data(), excess.data()}, part, {}, epilogue);
  });
  EXPECT_EQ(c, expected) << rows << " x " << depth << " x " << columns;
}

// A row after its rotation and rounding.
Floats rounded(const Floats& row) {
  std::vector<int8_t> levels(kernels::levels_for(std::ssize(row)));
  const float level =
      kernels::quantize(kernels::Rows<const float>{row.data()}, std::ssize(row), kernels::kLevelOffset, levels.data());
  Floats values;
  for (const int8_t byte : levels) {
    EXPECT_TRUE(std::isnan(level) || std::abs(byte - kernels::kLevelOffset) <= kernels::kLargestLevel);
    values.push_back(level * static_cast<float>(byte - kernels::kLevelOffset));
  }
  return values;
}

double dot(const Floats& a, const Floats& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

}  // namespace

TEST_P(Matmul, EveryLayoutGivesTheProduct) {
  for (const Shape shape : kShapes) {
    for (int form = 0; form < 8; ++form) check_product(shape, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0);
  }
}

TEST_P(Matmul, EveryLayoutGivesTheProductInBf16) {
  for (const Shape shape : kTiledShapes) {
    for (const int form : {0, 1, 2, 7}) check_bf16_product(shape, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0);
  }
}

TEST_P(Matmul, IntegersAreExactAndNeverSaturate) {
  for (const Shape shape : kTiledShapes) check_integer_product(shape, 1, 1);
  for (const int sign : {1, -1}) check_integer_product({5, 128, 35}, 127, sign);
}

TEST_P(Matmul, RoundingKeepsProducts) {
  for (const int64_t depth : {1, 21, 128, 588, 768}) {
    const Floats a = whole_numbers<float>(depth, 1, 99, 1), b = whole_numbers<float>(depth, -20, 99, 2);
    EXPECT_NEAR(dot(rounded(a), rounded(b)), dot(a, b), 0.005 * std::sqrt(dot(a, a) * dot(b, b)));
  }
}

// Rounded as they are, all the other values would become zero.
TEST_P(Matmul, AnOutlierLeavesTheOtherValuesTheirMeaning) {
  Floats others = whole_numbers<float>(768, -9, 9, 1);
  Floats all = others;
  all[300] = 1500;
  others[300] = 0;
  EXPECT_NEAR(dot(rounded(all), rounded(others)) / dot(others, others), 1, 0.03);
}

TEST_P(Matmul, RoundingKeepsZerosAndFaults) {
  Floats row(300);
  EXPECT_EQ(rounded(row), Floats(384));
  for (const float fault : {NAN, INFINITY}) {
    row[299] = fault;
    EXPECT_TRUE(std::isnan(rounded(row)[0]));
  }
}

ON_EACH_INSTRUCTION_SET(Matmul);

}  // namespace diptych::testing
