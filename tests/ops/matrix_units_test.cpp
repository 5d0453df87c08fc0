#include "device/matrix_units.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>

#include <mutex>

#include "ops/add_layer_norm.h"
#include "ops/attention.h"
#include "ops/checks/self_check.h"
#include "ops/convolution.h"
#include "ops/cpu/products.h"
#include "ops/matmul.h"
#include "ops/matmul_gelu.h"
#include "ops/packed_linear.h"
#include "support/instruction_sets.h"
#include "support/tensors.h"

// The operators in bf16 and int8, on whichever units this processor has. ONEDNN_MAX_CPU_ISA selects lesser ones.
namespace diptych::testing {
namespace {

class MatrixUnits : public ::testing::Test {
 protected:
  MatrixUnits() { at::manual_seed(0); }
  ~MatrixUnits() override { at::set_num_threads(threads_); }

 private:
  int threads_ = at::get_num_threads();
};

class Bf16Ops : public OnEachInstructionSet {};

at::Tensor random_bf16(at::IntArrayRef shape) { return random_floats(shape).to(at::kBFloat16); }

// Sums of these are exact.
at::Tensor whole_numbers(at::IntArrayRef shape, at::ScalarType type = at::kBFloat16) {
  return at::randint(10, shape, at::kFloat).to(type);
}

at::Tensor exact_product(const at::Tensor& a, const at::Tensor& b) { return a.to(at::kFloat).mm(b.to(at::kFloat)); }

// The library compiles another kernel for each shape, so each height is tried. Nothing outside the tile may change.
template <class T, class Sum>
void check_tiles(void (*multiply)(const kernels::TileOf<T, Sum>&), at::ScalarType type, at::ScalarType sum_type,
                 int64_t columns) {
  constexpr int64_t kSide = kernels::kTileSide, kPerWord = 4 / sizeof(T), kDepth = 3 * kernels::kDepthStep<T>;
  // Over the whole range of levels, and often at its ends.
  const at::Tensor a = at::randint(-64, 192, {kSide, kDepth + 7}).clamp(0, 127).to(type);
  const at::Tensor b = at::randint(-128, 128, {kDepth, kSide}).clamp(-63, 63).to(type);
  const at::Tensor panel = b.view({-1, kPerWord, kSide}).transpose(1, 2).contiguous();
  const at::Tensor product = exact_product(a.slice(1, 0, kDepth), b).to(sum_type);
  for (int64_t rows = 1; rows <= kSide; rows += columns == kSide ? 1 : 3) {
    const at::Tensor c = product.new_ones({kSide + 1, kSide + 16}), expected = c.clone();
    const auto* values = static_cast<const T*>(panel.const_data_ptr());
    for (const bool accumulate : {false, true}) {
      multiply({rows,
                kDepth,
                columns,
                {static_cast<const T*>(a.const_data_ptr()), a.stride(0)},
                values,
                accumulate,
                {c.data_ptr<Sum>(), c.stride(0)},
                values,
                /*repeats_a=*/accumulate});
    }
    onednn_tiles().release();
    expected.slice(0, 0, rows).slice(1, 0, columns).copy_(product.slice(0, 0, rows).slice(1, 0, columns).mul(2));
    EXPECT_TRUE(c.equal(expected)) << rows << " x " << columns;
  }
}

}  // namespace

TEST_F(MatrixUnits, EveryTileIsExact) {
  for (const int64_t columns : {16, 32, 48, 64}) check_tiles(tile_kernels().bf16, at::kBFloat16, at::kFloat, columns);
  check_tiles(tile_kernels().integers, at::kChar, at::kInt, kernels::kTileSide);
  if (!matrix_units().int8.empty()) {  // A processor uses one of these, and can run both.
    for (const auto multiply : {kernels::avx512_tiles().integers, kernels::multiply_zen_tile})
      check_tiles(multiply, at::kChar, at::kInt, kernels::kTileSide);
  }
  // Only AMX uses these, and the calls are the same on lesser units.
  if (!matrix_units().bf16.empty()) check_tiles(onednn_tiles().bf16, at::kBFloat16, at::kFloat, 48);
  if (!matrix_units().int8.empty()) check_tiles(onednn_tiles().integers, at::kChar, at::kInt, kernels::kTileSide);
}

TEST_F(MatrixUnits, NoHeightCostsAmxMoreThanAWholeTile) {
  const auto products = reinterpret_cast<long (*)()>(dlsym(RTLD_DEFAULT, "pretend_amx_products"));
  if (products == nullptr) GTEST_SKIP() << "test_amx.py runs this, with an emulator that counts instructions";
  at::set_num_threads(1);
  for (const auto& [in_integers, whole_tile] : {std::pair{false, 64}, {true, 32}}) {
    const ops::PackedMatrix packed = ops::pack_matrix(random_bf16({64, 128}), in_integers);
    ops::packed_linear(random_bf16({1, 128}), packed, {});  // The first product also looks for the units.
    for (int64_t rows = 1; rows <= kernels::kTileSide; ++rows) {
      const long before = products();
      ops::packed_linear(random_bf16({rows, 128}), packed, {});
      const long taken = products() - before;
      EXPECT_TRUE(taken > 0 && taken <= whole_tile) << rows << " rows take " << taken << " of " << whole_tile;
    }
  }
}

TEST_F(MatrixUnits, MatmulInEveryLayout) {
  const auto by_columns = [](const at::Tensor& x) { return x.t().contiguous().t(); };
  const auto spaced = [](const at::Tensor& x) { return x.repeat({1, 3}).narrow(1, x.size(1), x.size(1)); };
  for (const auto& [rows, depth, columns] :
       {std::array<int64_t, 3>{1, 1, 1}, {5, 3, 1}, {50, 1101, 203}, {801, 96, 140}, {70, 301, 900}}) {
    const at::Tensor a = whole_numbers({rows, depth}), b = whole_numbers({depth, columns}).sub(4);
    const at::Tensor bias = whole_numbers(columns, at::kFloat), start = whole_numbers({rows, columns}, at::kFloat);
    const at::Tensor expected = exact_product(a, b);
    EXPECT_TRUE(ops::matmul(spaced(a), by_columns(b), bias).equal(expected.add(bias).to(at::kBFloat16)));
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const at::Tensor out = start.to(type).clone();
      ops::matmul_into(out, by_columns(a), spaced(b), out);
      EXPECT_TRUE(out.equal(expected.add(start).to(type)));
      ops::matmul_into(out.fill_(NAN), a, b);
      EXPECT_TRUE(out.equal(expected.to(type)));
    }
  }
}

TEST_F(MatrixUnits, BlocksCoverAResultOnce) {
  const ops::cpu::Cuts cuts{
      .row_step = 64, .column_step = 64, .best_columns = 320, .products_per_task = 1, .last_pieces = 4};
  for (const int threads : {2, 3, 7}) {
    at::set_num_threads(threads);
    for (const auto& [rows, columns] : {std::pair{1, 1}, {50, 2300}, {801, 700}, {1600, 130}, {1153, 1729}}) {
      const at::Tensor visits = at::zeros({rows, columns}, at::kByte);
      std::mutex mutex;
      ops::cpu::for_each_block(rows, /*depth=*/1, columns, cuts, [&](const kernels::ResultBlock& block) {
        const std::scoped_lock lock(mutex);
        EXPECT_TRUE(block.rows > 0 && block.columns > 0 && block.row % 64 == 0 && block.column % 64 == 0);
        visits.narrow(0, block.row, block.rows).narrow(1, block.column, block.columns).add_(1);
      });
      EXPECT_TRUE(visits.eq(1).all().item<bool>()) << rows << " x " << columns << " on " << threads;
    }
  }
}

TEST_F(MatrixUnits, AWeightInFp32IsRoundedFirst) {
  for (const auto& [rows, depth, columns] :
       {std::array<int64_t, 3>{1, 1, 1}, {5, 3, 1}, {50, 2101, 203}, {801, 97, 1140}}) {
    const at::Tensor a = random_bf16({rows, depth}), hidden = random_bf16({rows, columns});
    const at::Tensor bias = random_floats(columns), wider = random_floats({depth, columns + 3}).narrow(1, 2, columns);
    const auto results = [&](const at::Tensor& b) {
      return at::cat({ops::matmul(a, b, bias), ops::matmul_gelu(a, b, bias, Gelu::kExact).y,
                      ops::matmul_gelu_backward(a, b, hidden, bias, Gelu::kQuick).dhidden});
    };
    for (const at::Tensor& b : {wider, wider.t().contiguous().t()})
      EXPECT_TRUE(results(b).equal(results(b.to(at::kBFloat16)))) << b.sizes() << b.strides();
  }
}

TEST_F(MatrixUnits, ResultsDoNotDependOnThreadsOrOtherRows) {
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{100, 2100, 130}, {800, 64, 200}}) {
    const at::Tensor x = random_bf16({rows, depth}), weight = random_bf16({columns, depth}),
                     bias = random_floats(columns);
    const at::Tensor hidden = random_bf16({rows, columns});
    const auto results = [&](const at::Tensor& own) {
      return std::array{ops::matmul_gelu(own, weight.t(), bias, Gelu::kExact).y,
                        ops::packed_linear(own, ops::pack_matrix(weight, false), bias, Gelu::kQuick),
                        ops::packed_linear(own, ops::pack_matrix(weight, true), bias)};
    };
    const auto dbias = [&] { return ops::matmul_gelu_backward(x, weight.t(), hidden, bias, Gelu::kTanh).dbias; };
    at::set_num_threads(1);
    const auto expected = results(x);
    const at::Tensor expected_dbias = dbias();
    for (const auto& [threads, first] : {std::pair{2, rows - 1}, {7, rows / 2 - 3}, {3, int64_t{1}}}) {
      at::set_num_threads(threads);
      const auto got = results(x.slice(0, first));
      for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(got[i].equal(expected[i].slice(0, first))) << i;
    }
    EXPECT_TRUE(dbias().equal(expected_dbias));
  }
}

// oneDNN's own operators set AMX up in their way, and switch it off when they end.
TEST_F(MatrixUnits, TheyAreSharedWithLibTorch) {
  const at::Tensor a = whole_numbers({64, 64}), x = whole_numbers({2, 16, 16, 32}),
                   weight = whole_numbers({32, 32, 3, 3});
  const at::Tensor expected = exact_product(a, a).to(at::kBFloat16);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(ops::matmul(a, a).equal(expected));
    EXPECT_TRUE(
        close(ops::convolution(x, weight, 1), ops::convolution(x.to(at::kDouble), weight.to(at::kDouble), 1), 0x1p-8));
  }
  const ops::PackedMatrix packed = ops::pack_matrix(a.t().contiguous(), false);
  at::globalContext().setUserEnabledMkldnn(false);
  EXPECT_TRUE(ops::packed_linear(a, packed, {}).equal(expected));
  at::globalContext().setUserEnabledMkldnn(true);
}

TEST_F(MatrixUnits, ANormRoundsItsRowsAsTheProductWould) {
  const at::Tensor x = random_floats({70, 200}), gamma = random_floats(200), beta = random_floats(200),
                   bias = random_floats(90);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const at::Tensor weight = random_floats({90, 200}).to(type), branch = random_floats(x.sizes()).to(type);
    const ops::PackedMatrix packed = ops::pack_matrix(weight, /*in_integers=*/true);
    const at::Tensor levels = ops::add_layer_norm(x, branch, gamma, beta, 1e-5, ops::kLevels).y;
    const at::Tensor y = ops::add_layer_norm(x, branch, gamma, beta, 1e-5, at::kFloat).y;
    const at::Tensor got = ops::packed_linear(levels, packed, bias), expected = exact_product(y, weight.t()).add(bias);
    EXPECT_EQ(levels.scalar_type(), ops::kLevels);
    EXPECT_EQ(got.scalar_type(), type);
    EXPECT_TRUE(got.equal(ops::packed_linear(y, packed, bias)));
    EXPECT_LT(got.sub(expected).norm().div(expected.norm()).item<double>(), 0.03);
    EXPECT_THROW(ops::packed_linear(levels, ops::pack_matrix(weight, false), bias), c10::Error);
  }
}

TEST_F(MatrixUnits, NanInOneCallDoesNotReachTheNext) {
  const auto attend = [](const at::Tensor& x) {
    const ops::AttentionLayout layout{{0, x.size(0)}, {0, x.size(0)}, 1, true};
    const ops::Attended attended = ops::attention({x, x, x}, layout);
    const at::Tensor grads = x.new_empty({3, x.size(0), x.size(1)});
    ops::attention_backward(x, {x, x, x}, attended, layout, {grads[0], grads[1], grads[2]});
    return grads.add(attended.out).add(ops::matmul(x, ops::matmul(x.t(), x)));
  };
  const at::Tensor x = random_bf16({75, 7}), expected = attend(x);
  EXPECT_TRUE(attend(random_bf16({200, 96}).fill_(NAN)).isnan().all().item<bool>());
  EXPECT_TRUE(attend(x).equal(expected));
}

// `diptych doctor` makes the thorough checks, on the best instruction set.
TEST_P(Bf16Ops, AgreeWithTheirPlainForms) {
  for (const ops::Trial& trial : ops::trials()) {
    EXPECT_EQ(ops::check(trial, {.precision = Precision::kBFloat16}, ops::Depth::kQuick).fault, "") << trial.name;
  }
}

ON_EACH_INSTRUCTION_SET(Bf16Ops);

}  // namespace diptych::testing
