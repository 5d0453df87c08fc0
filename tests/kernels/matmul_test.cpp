#include "kernels/matmul.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "base/random.h"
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
constexpr std::array<Shape, 8> kShapes{
    {{1, 1, 1}, {2, 3, 5}, {6, 4, 32}, {7, 9, 33}, {11, 801, 17}, {50, 13, 101}, {131, 6, 99}, {5, 1700, 3}}};

template <class T>
std::vector<T> whole_numbers(int64_t count, int least, int most, int64_t seed) {
  Random random(Draw::kAugmentation, {seed});
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(least + static_cast<int>(random.below(most - least + 1)));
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

std::vector<int32_t> as_words(const std::vector<int8_t>& bytes) {
  std::vector<int32_t> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  return words;
}

// Levels of `a` are between `least` and 127, and those of `b` between `sign` times `least` - 64 and 63.
void check_integer_product(Shape shape, int least, int sign) {
  const int64_t rows = shape.rows, columns = shape.columns, words = kernels::words_for(shape.depth);
  const int64_t width = kernels::panel_columns(), padded = round_up(columns, width);
  const auto a = whole_numbers<int8_t>(rows * words * 4, least, 127, 1);
  auto b = whole_numbers<int8_t>(padded * words * 4, least - 64, 63, 2);
  for (int8_t& level : b) level = static_cast<int8_t>(level * sign);
  const auto excess = whole_numbers<int32_t>(padded, -99, 99, 3);
  const Floats a_scales = whole_numbers<float>(rows, 1, 2, 4), b_scales = whole_numbers<float>(padded, 1, 2, 5);
  const Floats bias = whole_numbers<float>(columns, -9, 9, 6);
  Floats c(rows * columns), expected;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      int32_t sum = -excess[j];
      for (int64_t k = 0; k < 4 * words; ++k) {
        sum += a[i * words * 4 + k] * b[((j / width * words + k / 4) * width + j % width) * 4 + k % 4];
      }
      expected.push_back(static_cast<float>(sum) * a_scales[i] * b_scales[j] + bias[j]);
    }
  }
  kernels::multiply_integers({rows,
                              words,
                              columns,
                              as_words(a).data(),
                              a_scales.data(),
                              as_words(b).data(),
                              b_scales.data(),
                              excess.data(),
                              bias.data(),
                              {c.data(), columns}});
  EXPECT_EQ(c, expected) << rows << " x " << words << " x " << columns;
}

// A row after its rotation and rounding.
Floats rounded(const Floats& row) {
  std::vector<int32_t> words(kernels::words_for(std::ssize(row)));
  const float level = kernels::quantize(row.data(), std::ssize(row), kernels::kLevelOffset, words.data());
  Floats values;
  for (const int8_t byte : std::span(reinterpret_cast<const int8_t*>(words.data()), 4 * words.size())) {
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

TEST_P(Matmul, IntegersAreExactAndNeverSaturate) {
  for (const Shape shape : kShapes) check_integer_product(shape, 1, 1);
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
