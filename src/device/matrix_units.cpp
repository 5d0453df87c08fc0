#include "device/matrix_units.h"

#include <ATen/Context.h>
#include <ATen/native/CPUBlas.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <vector>

namespace diptych {
namespace {

namespace blas = at::native::cpublas;
using kernels::kTileSide;

struct Features {
  bool vnni = false, bf16 = false, amx = false;
  bool may_use_amx = false;
};

Features processor_features() {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return {};
  Features found{.vnni = (ecx & bit_AVX512VNNI) != 0, .amx = (edx & (1U << 24)) != 0};
  found.bf16 = eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVX512BF16) != 0;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // Linux has had them since 5.16.
  found.may_use_amx = found.amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return found;
#else
  return {};
#endif
}

void multiply_rows(const kernels::Bf16Tile& t, int64_t first, int64_t rows) {
  blas::brgemm(rows, t.columns, t.depth, t.a.stride, kTileSide, t.c.stride, t.accumulate,
               reinterpret_cast<const at::BFloat16*>(t.a[first]), reinterpret_cast<const at::BFloat16*>(t.b),
               t.c[first]);
}

void multiply_rows(const kernels::IntegerTile& t, int64_t first, int64_t rows) {
  blas::brgemm(rows, t.columns, t.depth, t.a.stride, kTileSide, t.c.stride, t.accumulate,
               reinterpret_cast<const uint8_t*>(t.a[first]), t.b, t.c[first]);
}

// oneDNN prefers to cut a height into equal parts, and loads all of `b` for each two of them. The 50 rows of a lone
// ViT-B-32 image would be five parts, and 63 rows seven. As 31 or 32 rows and an even rest they are four.
template <class T, class Sum>
void multiply_on_onednn(const kernels::TileOf<T, Sum>& t) {
  constexpr int64_t kParts = kTileSide / kernels::kTileStep;
  const bool is_cut_badly = t.rows > kTileSide - kernels::kTileStep && t.rows % kParts != 0;
  const int64_t first_rows = is_cut_badly ? kTileSide / 2 - t.rows % 2 : t.rows;
  multiply_rows(t, 0, first_rows);
  if (is_cut_badly) multiply_rows(t, first_rows, t.rows - first_rows);
}

void release() { blas::brgemm_release(); }

// LibTorch tells whether it has a tile kernel only by throwing when it has none.
template <class T, class Sum>
bool has_kernel() {
  constexpr int64_t kDepth = kernels::kDepthStep<T>;
  const std::vector<T> zeros(kDepth * kTileSide);
  std::vector<Sum> sums(kTileSide);
  try {
    multiply_on_onednn<T, Sum>(
        {1, kDepth, kTileSide, {zeros.data(), kDepth}, zeros.data(), false, {sums.data(), kTileSide}});
    release();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

MatrixUnits find_units() {
  const Features has = processor_features();
  MatrixUnits units{.is_amx_refused = has.amx && !has.may_use_amx};
  // LibTorch offers to pack a type exactly where it has AMX for it.
  if (has.bf16 && has_kernel<kernels::Bf16, float>())
    units.bf16 = blas::could_pack(at::kBFloat16) ? "AMX" : "AVX512-BF16";
  if (has.vnni && has_kernel<int8_t, int32_t>()) units.int8 = blas::could_pack(at::kChar) ? "AMX" : "AVX512-VNNI";
  return units;
}

}  // namespace

const MatrixUnits& matrix_units() {
  static constexpr MatrixUnits kNone;
  if (!at::globalContext().userEnabledMkldnn()) return kNone;  // A Python program can turn oneDNN off at any time.
  static const MatrixUnits units = find_units();
  return units;
}

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

kernels::TileKernels onednn_tiles() { return {multiply_on_onednn, multiply_on_onednn, release}; }

kernels::TileKernels tile_kernels() {
  const MatrixUnits& units = matrix_units();
  const kernels::TileKernels amx = onednn_tiles(), avx512 = kernels::avx512_tiles();
  kernels::TileKernels tiles;
  if (!units.bf16.empty()) tiles.bf16 = (units.bf16 == "AMX" ? amx : avx512).bf16;
  if (!units.int8.empty()) tiles.integers = (units.int8 == "AMX" ? amx : avx512).integers;
  if (units.int8 == "AVX512-VNNI" && is_amd()) tiles.integers = kernels::multiply_zen_tile;
  if (units.bf16 == "AMX" || units.int8 == "AMX") tiles.release = amx.release;
  return tiles;
}

}  // namespace diptych
