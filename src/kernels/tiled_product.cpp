#include "kernels/tiled_product.h"

#include <unistd.h>

#include "kernels/scratch.h"

namespace diptych::kernels {
namespace {

// A block of the right factor stays in the L2 cache while the rows pass by it. Where the depth is too great for that,
// it goes in chunks, and the sums of a block of rows stay there too. Only the chunks affect the rounding, so they are
// the same on every processor.
constexpr int64_t kChunkBytes = 2048;
constexpr int64_t kMostBlockColumns = 768;
constexpr int64_t kChunkedRows = kChunkBytes / sizeof(float);  // Their sums are as large as a chunk of the block.

// The library compiles and keeps a kernel for each shape and stride of tile, so these have few values. Both are an odd
// number of cache lines, which spreads a tile's rows over the cache's sets.
constexpr int64_t kSumsStride = kMostBlockColumns + kTileStep;
constexpr int64_t kCopyStrideBytes = kChunkBytes + kDepthBytes;

// The size of the fewest nearly equal parts of at most `most`, in multiples of `step`.
int64_t even_part(int64_t whole, int64_t most, int64_t step) {
  return round_up(ceil_div(whole, ceil_div(whole, most)), step);
}

int64_t chunk_bytes(int64_t depth_bytes) { return even_part(depth_bytes, kChunkBytes, kDepthBytes); }

struct Chunk {
  int64_t first;
  int64_t depth;   // What the factors have.
  int64_t padded;  // With the zeros after it.
};

FactorOf<Bf16> panels_of(FactorOf<Bf16> b, Chunk chunk, int64_t columns) {
  if (b.packed) return b;
  thread_local Scratch<Bf16> scratch;
  Bf16* panels = scratch.reserve(chunk.padded * round_up(columns, kTileSide));
  pack_panels(b, chunk.depth, columns, panels);
  return in_tile_panels<Bf16>(panels, chunk.depth);
}

FactorOf<int8_t> panels_of(FactorOf<int8_t> b, Chunk /*chunk*/, int64_t /*columns*/) { return b; }

// `rows` rows of `a` where a tile of `height` can read them: in place if possible.
template <class T>
Rows<const T> rows_of(FactorOf<T> a, Chunk chunk, int64_t rows, int64_t height) {
  if (a.column_step == 1 && chunk.depth == chunk.padded && rows == height) return {a.data, a.row_step};
  thread_local Scratch<T> scratch;
  constexpr int64_t kStride = kCopyStrideBytes / sizeof(T);
  const Rows<T> copy{scratch.reserve(kTileSide * kStride), kStride};
  if constexpr (std::is_same_v<T, Bf16>) {
    pack_rows(a, rows, chunk.depth, copy);
  } else {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(a.from(i, 0).data, chunk.depth, copy[i]);
  }
  return copy.as_const();
}

template <class T, class Sum>
struct Work {
  const TiledProduct<T>& p;
  void (*multiply_tile)(const TileOf<T, Sum>&);

  void multiply_strip(const ResultBlock& strip, Chunk chunk, FactorOf<T> b, bool is_first, Rows<Sum> c) const {
    // A lone image or text has a tile of its own height. Batches end in any number of rows, which are made a few.
    const int64_t height = p.rows <= kTileSide ? strip.rows : round_up(strip.rows, kTileStep);
    const FactorOf<T> own = p.a.from(strip.row, chunk.first);
    const Rows<const T> a = rows_of(own, chunk, strip.rows, height);
    for (int64_t j = 0; j < strip.columns; j += kTileSide) {
      const T* panel = b.from(0, j).data;
      const T* next_panel =
          j + kTileSide < strip.columns ? b.from(0, j + kTileSide).data : b.from(chunk.padded, j).data;
      const int64_t width = std::is_same_v<T, Bf16> ? round_up(strip.columns - j, kTileStep) : kTileSide;
      multiply_tile({.rows = height,
                     .depth = chunk.padded,
                     .columns = std::min(kTileSide, width),
                     .a = a,
                     .b = panel,
                     .accumulate = chunk.first > 0,
                     .c = c.from(0, j),
                     .ahead = is_first ? next_panel : own.from(kTileSide, 0).data,
                     .repeats_a = j > 0});
    }
  }

  template <class Finish>
  void multiply_block(const ResultBlock& block, int64_t chunk_depth, const Finish& finish) const {
    thread_local Scratch<Sum> scratch;
    const bool is_chunked = chunk_depth < p.depth;
    const Rows<Sum> sums{scratch.reserve((is_chunked ? kChunkedRows : kTileSide) * kSumsStride), kSumsStride};
    for (int64_t k = 0; k < p.depth; k += chunk_depth) {
      const int64_t depth = std::min(chunk_depth, p.depth - k);
      const Chunk chunk{k, depth, round_up(depth, kDepthStep<T>)};
      const FactorOf<T> b = panels_of(p.b.from(k, block.column), chunk, block.columns);
      for (int64_t i = 0; i < block.rows; i += kTileSide) {
        const ResultBlock strip{block.row + i, std::min(kTileSide, block.rows - i), block.column, block.columns};
        const Rows<Sum> c = sums.from(is_chunked ? i : 0);
        multiply_strip(strip, chunk, b, i == 0, c);
        if (k + depth == p.depth) finish(strip, c);
      }
    }
  }

  template <class Finish>
  void multiply(const ResultBlock& part, const Finish& finish) const {
    constexpr int64_t kBytes = sizeof(T);
    const int64_t chunk_depth = chunk_bytes(p.depth * kBytes) / kBytes;
    // With one strip, nothing of `b` is used twice, and a panel at a time reads it in the order that it has in memory.
    const int64_t most_columns = p.b.packed && p.rows <= kTileSide ? kTileSide : block_columns(p.depth * kBytes);
    const int64_t columns = even_part(part.columns, most_columns, kTileSide);
    const int64_t rows = chunk_depth < p.depth ? even_part(part.rows, kChunkedRows, kTileSide) : part.rows;
    for (int64_t i = 0; i < part.rows; i += rows) {
      for (int64_t j = 0; j < part.columns; j += columns) {
        multiply_block(
            {part.row + i, std::min(rows, part.rows - i), part.column + j, std::min(columns, part.columns - j)},
            chunk_depth, finish);
      }
    }
  }
};

}  // namespace

int64_t block_columns(int64_t depth_bytes) {
  // Three eighths of the cache leave as much for the sums, and the rest for what passes through.
  static const int64_t budget = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10) * 3 / 8;
  return std::min(budget / chunk_bytes(depth_bytes) / kTileSide * kTileSide, kMostBlockColumns);
}

void multiply(const TiledProduct<Bf16>& p, const ResultBlock& part, const TileKernels& tiles,
              const Epilogue& epilogue) {
  Work<Bf16, float>{p, tiles.bf16}.multiply(
      part, [&](const ResultBlock& strip, Rows<float> sums) { epilogue(strip, sums.as_const()); });
  tiles.release();
}

void multiply(const TiledProduct<int8_t>& p, ColumnScales scales, const ResultBlock& part, const TileKernels& tiles,
              const Epilogue& epilogue) {
  Work<int8_t, int32_t>{p, tiles.integers}.multiply(part, [&](const ResultBlock& strip, Rows<int32_t> sums) {
    const Rows<float> values = dequantize({.rows = strip.rows,
                                           .depth = p.depth,
                                           .columns = round_up(strip.columns, kTileSide),
                                           .a = {p.a.from(strip.row, 0).data, p.a.row_step},
                                           .b = {scales.scales + strip.column, scales.excess + strip.column},
                                           .sums = sums});
    epilogue(strip, values.as_const());
  });
  tiles.release();
}

}  // namespace diptych::kernels
