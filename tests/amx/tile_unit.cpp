#include "amx/tile_unit.h"

#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace diptych::amx {
namespace {

constexpr int kMostWords = kMostRowBytes / 4;
using Row = std::array<uint32_t, kMostWords>;

// As LDTILECFG reads it.
struct Config {
  uint8_t palette, start_row;
  std::array<uint8_t, 14> reserved;
  std::array<uint16_t, 16> row_bytes;
  std::array<uint8_t, 16> rows;
};
static_assert(sizeof(Config) == 64);

struct Unit {
  Config config;
  std::array<std::array<Row, kMostRows>, kTiles> tiles;  // Zero outside the configured shapes.
};
// Any other model may allocate, which a signal handler must not.
[[gnu::tls_model("initial-exec")]] thread_local Unit unit;
[[gnu::tls_model("initial-exec")]] thread_local long products = 0;

void require(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "AMX would fault: %s\n", fault);
  std::abort();
}

enum Prefix : uint8_t { kNoPrefix, k66, kF3, kF2 };

struct Instruction {
  Prefix prefix;
  int first, second, third;  // The tiles in ModRM.reg, ModRM.rm and VEX.vvvv.
  bool has_address;
  char* base;      // With the displacement.
  int64_t stride;  // The scaled index.
  int length;
};

// All have a three-byte VEX prefix.
Instruction decode(const uint8_t* code, const mcontext_t& registers) {
  static constexpr std::array kByNumber{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  const int mode = code[4] >> 6, high_index = ~code[1] >> 3 & 8, high_base = ~code[1] >> 2 & 8;
  Instruction in{.prefix = static_cast<Prefix>(code[2] & 3),
                 .first = code[4] >> 3 & 7,
                 .second = code[4] & 7,
                 .third = ~code[2] >> 3 & 7,
                 .has_address = mode != 3,
                 .length = 5};
  if (!in.has_address) return in;

  int base = in.second;
  if (base == 4) {
    const int sib = code[in.length++], index = (sib >> 3 & 7) + high_index;
    in.stride = index == 4 ? 0 : registers.gregs[kByNumber[index]] << (sib >> 6);
    base = sib & 7;
  }
  if (mode == 0 && base == 5) std::abort();  // An address with no base register, which oneDNN never uses.
  int32_t displacement = 0;
  if (mode == 1) displacement = int32_t{std::bit_cast<int8_t>(code[in.length])};
  if (mode == 2) std::memcpy(&displacement, code + in.length, sizeof(displacement));
  in.length += mode * mode;
  in.base = std::bit_cast<char*>(registers.gregs[kByNumber[base + high_base]]) + displacement;
  return in;
}

struct Shape {
  int rows, words;
};

Shape shape_of(int tile) {
  const Config& config = unit.config;
  require(config.palette == 1 && config.rows[tile] > 0, "a tile is not configured");
  require(config.row_bytes[tile] % 4 == 0, "a tile's rows are not whole words");
  return {config.rows[tile], config.row_bytes[tile] / 4};
}

void load_config(const char* from) {
  unit = {};
  if (*from == 0) return;
  Config& config = unit.config;
  std::memcpy(&config, from, sizeof(config));
  require(config.palette == 1 && config.reserved == decltype(config.reserved){}, "there is no such palette");
  for (int tile = 0; tile < std::ssize(config.rows); ++tile) {
    const int rows = config.rows[tile], bytes = config.row_bytes[tile];
    require(rows <= (tile < kTiles ? kMostRows : 0) && bytes <= kMostRowBytes && (rows == 0) == (bytes == 0),
            "a tile cannot have such a shape");
  }
}

void configure(const Instruction& in) {
  if (in.prefix == kF2) {
    shape_of(in.first);
    unit.tiles[in.first] = {};  // TILEZERO
  } else if (in.prefix == k66) {
    std::memcpy(in.base + in.stride, &unit.config, sizeof(Config));  // STTILECFG
  } else if (in.has_address) {
    load_config(in.base + in.stride);
  } else {
    unit = {};  // TILERELEASE
  }
}

// TILESTORED, or else TILELOADD and TILELOADDT1.
void move(const Instruction& in) {
  const auto [rows, words] = shape_of(in.first);
  for (int i = 0; i < rows; ++i) {
    void *const memory = in.base + i * in.stride, *const row = unit.tiles[in.first][i].data();
    const bool stores = in.prefix == kF3;
    std::memcpy(stores ? memory : row, stores ? row : memory, words * sizeof(uint32_t));
  }
}

// TDPBF16PS sums the first and the second halves of the words apart.
void add_bf16_products(const Row& a, const Row* b, int depth, Row& c) {
  const auto low = [](uint32_t word) { return std::bit_cast<float>(word << 16); };
  const auto high = [](uint32_t word) { return std::bit_cast<float>(word & 0xffff0000); };
  std::array<float, kMostWords> even{}, odd{};
  for (int k = 0; k < depth; ++k) {
    for (int j = 0; j < kMostWords; ++j) {
      even[j] += low(a[k]) * low(b[k][j]);
      odd[j] += high(a[k]) * high(b[k][j]);
    }
  }
  for (int j = 0; j < kMostWords; ++j) c[j] = std::bit_cast<uint32_t>(std::bit_cast<float>(c[j]) + (even[j] + odd[j]));
}

template <class Left, class Right>
void add_byte_products(const Row& a, const Row* b, int depth, Row& c) {
  Row sums = c;
  for (int k = 0; k < depth; ++k) {
    for (int shift = 0; shift < 32; shift += 8) {
      for (int j = 0; j < kMostWords; ++j)
        sums[j] += static_cast<Left>(a[k] >> shift) * static_cast<Right>(b[k][j] >> shift);
    }
  }
  c = sums;
}

void multiply(const Instruction& in, void (*add_products)(const Row&, const Row*, int, Row&)) {
  const Shape c = shape_of(in.first), a = shape_of(in.second), b = shape_of(in.third);
  require(in.first != in.second && in.first != in.third && in.second != in.third, "a product names a tile twice");
  require(a.rows == c.rows && a.words == b.rows && b.words == c.words, "the shapes of a product do not fit");
  ++products;
  constexpr unsigned kNearestWithoutDenormals = 0x9fc0;
  _mm_setcsr(kNearestWithoutDenormals);  // The program gets its own back when the handler returns.
  for (int i = 0; i < c.rows; ++i) {
    Row& sums = unit.tiles[in.first][i];
    add_products(unit.tiles[in.second][i], unit.tiles[in.third].data(), b.rows, sums);
    std::fill(sums.begin() + c.words, sums.end(), 0);
  }
}

}  // namespace

long pretend_amx_products() { return products; }

bool run_instruction(mcontext_t& registers) {
  constexpr int kVex = 0xc4, kMap0F38 = 2;
  constexpr int kConfigure = 0x49, kMove = 0x4b, kBf16Product = 0x5c, kByteProduct = 0x5e;
  static constexpr std::array kByteProducts{add_byte_products<uint8_t, uint8_t>, add_byte_products<uint8_t, int8_t>,
                                            add_byte_products<int8_t, uint8_t>, add_byte_products<int8_t, int8_t>};
  const auto* code = std::bit_cast<const uint8_t*>(registers.gregs[REG_RIP]);
  if (code[0] != kVex || (code[1] & 31) != kMap0F38) return false;
  const int opcode = code[3];
  const bool is_bf16 = opcode == kBf16Product && (code[2] & 3) == kF3;
  if (opcode != kConfigure && opcode != kMove && opcode != kByteProduct && !is_bf16) return false;

  const Instruction in = decode(code, registers);
  if (opcode == kConfigure) {
    configure(in);
  } else if (opcode == kMove) {
    move(in);
  } else {
    multiply(in, is_bf16 ? add_bf16_products : kByteProducts[in.prefix]);
  }
  registers.gregs[REG_RIP] += in.length;
  return true;
}

}  // namespace diptych::amx
