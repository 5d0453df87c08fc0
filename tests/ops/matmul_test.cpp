#include "ops/matmul.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "ops/packed_linear.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

// The shapes below are cut into blocks differently for each number of threads.
class Products : public OnEachInstructionSet {
 protected:
  Products() { at::manual_seed(0); }
  ~Products() override { at::set_num_threads(threads_); }

 private:
  int threads_ = at::get_num_threads();
};

constexpr std::array kThreads{1, 2, 7};
constexpr std::array<std::array<int64_t, 3>, 6> kShapes{
    {{1, 1, 1}, {5, 3, 1}, {50, 901, 203}, {1201, 70, 33}, {13, 2000, 70}, {800, 129, 301}}};

double relative_error(const at::Tensor& got, const at::Tensor& expected) {
  return got.sub(expected).norm().div(expected.norm()).item<double>();
}

}  // namespace

TEST_P(Products, MatmulInEveryLayout) {
  for (const auto& [rows, depth, columns] : kShapes) {
    const at::Tensor a = random_floats({rows, depth}), b = random_floats({depth, columns});
    const at::Tensor bias = random_floats(columns), start = random_floats({rows, columns});
    const at::Tensor expected = a.to(at::kDouble).mm(b.to(at::kDouble));
    const auto by_columns = [](const at::Tensor& x) { return x.t().contiguous().t(); };
    const auto spaced = [](const at::Tensor& x) { return x.repeat({1, 2}).narrow(1, 0, x.size(1)); };
    for (const int threads : kThreads) {
      at::set_num_threads(threads);
      EXPECT_TRUE(close(ops::matmul(spaced(a), by_columns(b), bias), expected.add(bias)));
      const at::Tensor out = start.clone();
      ops::matmul_into(out, by_columns(a), spaced(b), out);
      EXPECT_TRUE(close(out, expected.add(start)));
      ops::matmul_into(out.fill_(NAN), a, b);
      EXPECT_TRUE(close(out, expected));
    }
  }
}

TEST_P(Products, PackedLinearDoesNotDependOnThreadsOrOtherRows) {
  for (const auto& [rows, depth, columns] : kShapes) {
    const at::Tensor x = random_floats({rows, depth}), weight = random_floats({columns, depth});
    const at::Tensor bias = random_floats(columns);
    const at::Tensor expected = x.to(at::kDouble).mm(weight.t().to(at::kDouble)).add(bias);
    EXPECT_TRUE(
        close(ops::packed_linear(x.to(at::kDouble), ops::pack_matrix(weight.to(at::kDouble), false), bias), expected));
    for (const bool in_integers : {false, true}) {
      const at::Tensor y = ops::packed_linear(x, ops::pack_matrix(weight, in_integers), bias);
      // Each factor is off by level / sqrt(12), and a level is about 3.5 / 63 of its deviation: 2.3% for the two.
      EXPECT_LT(relative_error(y, expected), in_integers ? 0.03 : 1e-6);
      for (const int threads : kThreads) {
        at::set_num_threads(threads);
        const at::Tensor later_rows =
            ops::packed_linear(x.slice(0, rows / 3), ops::pack_matrix(weight, in_integers), bias);
        EXPECT_TRUE(later_rows.equal(y.slice(0, rows / 3)));
      }
    }
  }
}

ON_EACH_INSTRUCTION_SET(Products);

}  // namespace diptych::testing
