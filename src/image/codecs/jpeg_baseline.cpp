// clang-format off: the first has to be first.
#include "image/unfused.h"
#include "image/codecs/jpeg_baseline.h"
// clang-format on

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/multiples.h"
#include "image/codecs/jpeg_color.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg_baseline.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Neighbouring blocks lie in the lanes of a vector, as [coefficient, block], so the inverse DCT transposes nothing. A
// 65th coefficient takes the stores that overrun a block.
constexpr size_t kGroupBlocks = 16;
constexpr size_t kGroupValues = 65 * kGroupBlocks;

// The zigzag runs along the diagonals, up and down in turn.
constexpr std::array<uint16_t, 128> kPlaces = [] {
  std::array<uint16_t, 128> places{};
  places.fill(64 * kGroupBlocks);
  size_t k = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(0, diagonal - 7); i <= std::min(diagonal, 7); ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      places[k++] = static_cast<uint16_t>((8 * row + diagonal - row) * kGroupBlocks);
    }
  }
  return places;
}();

// Arai, Agui and Nakajima's factorisation, which has five products and leaves a scale for each input to the caller.
template <class D, class Load, class Store>
HWY_INLINE void inverse_dct(D d, const Load& load, const Store& store) {
  const auto times = [d](auto v, float factor) HWY_ATTR { return hn::Mul(v, hn::Set(d, factor)); };
  const auto x0 = load(0), x2 = load(2), x4 = load(4), x6 = load(6);
  const auto sum04 = hn::Add(x0, x4), difference04 = hn::Sub(x0, x4), sum26 = hn::Add(x2, x6);
  const auto turned26 = hn::Sub(times(hn::Sub(x2, x6), std::numbers::sqrt2_v<float>), sum26);
  const auto even0 = hn::Add(sum04, sum26), even1 = hn::Add(difference04, turned26);
  const auto even2 = hn::Sub(difference04, turned26), even3 = hn::Sub(sum04, sum26);

  const auto x1 = load(1), x3 = load(3), x5 = load(5), x7 = load(7);
  const auto sum17 = hn::Add(x1, x7), difference17 = hn::Sub(x1, x7);
  const auto sum53 = hn::Add(x5, x3), difference53 = hn::Sub(x5, x3);
  constexpr float kCos = 1.847759065F, kSin = 0.765366865F;  // Twice those of pi / 8.
  const auto common = times(hn::Add(difference17, difference53), kCos);
  const auto odd0 = hn::Add(sum17, sum53);
  const auto odd1 = hn::Sub(hn::Sub(common, times(difference53, kCos + kSin)), odd0);
  const auto odd2 = hn::Sub(times(hn::Sub(sum17, sum53), std::numbers::sqrt2_v<float>), odd1);
  const auto odd3 = hn::Sub(hn::Sub(common, times(difference17, kCos - kSin)), odd2);
  store(hn::Add(even0, odd0), hn::Add(even1, odd1), hn::Add(even2, odd2), hn::Add(even3, odd3), hn::Sub(even3, odd3),
        hn::Sub(even2, odd2), hn::Sub(even1, odd1), hn::Sub(even0, odd0));
}

using Scales = std::array<float, 64>;

// The quantizers, with the scales of both passes.
Scales scales_of(std::span<const uint16_t> quantizers) {
  // 1, and then sqrt(2) cos(k pi / 16).
  constexpr std::array kOfPass{1.0F, 1.387039845F, 1.306562965F, 1.175875602F,
                               1.0F, 0.785694958F, 0.5411961F,   0.275899379F};
  Scales scales{};
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = static_cast<float>(quantizers[i]) * kOfPass[i / 8] * kOfPass[i % 8] / 8;
  return scales;
}

// One vector of blocks, into eight rows that are `step` words apart.
template <class D>
HWY_INLINE void transform_blocks(D d, const int16_t* coefficients, const Scales& scales, uint32_t* out, size_t step) {
  const hn::RebindToSigned<D> whole;
  const hn::RebindToUnsigned<D> words;
  const size_t lanes = hn::Lanes(d);
  HWY_ALIGN std::array<float, 64 * hn::MaxLanes(D())> columns;
  for (size_t x = 0; x < 8; ++x) {
    const auto load = [&](size_t y) HWY_ATTR {
      const auto stored = hn::LoadU(hn::Rebind<int16_t, D>(), coefficients + (8 * y + x) * kGroupBlocks);
      return hn::Mul(hn::ConvertTo(d, hn::PromoteTo(whole, stored)), hn::Set(d, scales[8 * y + x]));
    };
    inverse_dct(d, load, [&](auto... column) HWY_ATTR {
      float* to = &columns[x * lanes];
      ((hn::Store(column, d, to), to += 8 * lanes), ...);
    });
  }
  // The sum leaves the nearest whole number in the lowest byte.
  const auto byte = [&](auto v) HWY_ATTR {
    const auto level = hn::Min(hn::Max(v, hn::Set(d, -128)), hn::Set(d, 127));
    return hn::BitCast(words, hn::Add(level, hn::Set(d, 0x1p23F + 128)));
  };
  const auto word = [&](auto a, auto b, auto c, auto e) HWY_ATTR {
    return hn::Or(hn::Or(hn::And(byte(a), hn::Set(words, 255)), hn::ShiftLeft<8>(byte(b))),
                  hn::Or(hn::ShiftLeft<16>(byte(c)), hn::ShiftLeft<24>(byte(e))));
  };
  for (size_t y = 0; y < 8; ++y) {
    inverse_dct(
        d, [&](size_t x) HWY_ATTR { return hn::Load(d, &columns[(8 * y + x) * lanes]); },
        [&](auto p0, auto p1, auto p2, auto p3, auto p4, auto p5, auto p6, auto p7)
            HWY_ATTR { hn::StoreInterleaved2(word(p0, p1, p2, p3), word(p4, p5, p6, p7), words, out + y * step); });
  }
}

// One component, within the MCUs that are wanted.
class Channel {
 public:
  Channel(const BaselineScan::Component& component, Size blocks_in_mcu, const Rect& mcus)
      : dc_table(component.dc, /*is_dc=*/true),
        ac_table(component.ac, /*is_dc=*/false),
        blocks_in_mcu(blocks_in_mcu),
        blocks_across_(static_cast<size_t>(mcus.width) * blocks_in_mcu.width),
        groups_((blocks_across_ + kGroupBlocks - 1) / kGroupBlocks),
        scales_(scales_of(component.quantizers)),
        coefficients_(groups_ * blocks_in_mcu.height * kGroupValues),
        plane_({8 * mcus.left * blocks_in_mcu.width, 8 * mcus.top * blocks_in_mcu.height,
                static_cast<int>(8 * kGroupBlocks * groups_), 8 * mcus.height * blocks_in_mcu.height}) {}

  // Within the current row of MCUs.
  int16_t* block(size_t x, size_t y) {
    return &coefficients_[(y * groups_ + x / kGroupBlocks) * kGroupValues + x % kGroupBlocks];
  }

  void finish_row(int mcu_row) {
    const hn::CappedTag<float, kGroupBlocks> d;
    for (int y = 0; y < blocks_in_mcu.height; ++y) {
      uint32_t* out = plane_.words_of_row(8 * (mcu_row * blocks_in_mcu.height + y));
      for (size_t x = 0; x < blocks_across_; x += hn::Lanes(d))
        transform_blocks(d, block(x, y), scales_, out + 2 * x, plane_.words_in_row());
    }
    std::memset(coefficients_.data(), 0, coefficients_.size() * sizeof(int16_t));
  }

  const Plane& plane() const { return plane_; }

  const HuffmanTable dc_table;
  const HuffmanTable ac_table;
  const Size blocks_in_mcu;
  int16_t dc = 0;

 private:
  size_t blocks_across_;
  size_t groups_;
  Scales scales_;
  std::vector<int16_t> coefficients_;
  Plane plane_;
};
using Channels = std::array<Channel, 3>;

// `column` counts from the first MCU that is wanted. One that is not is read into `unwanted`.
HWY_INLINE bool read_mcu(BlockReader& reader, Channels& channels, size_t column, int16_t* unwanted) {
  for (Channel& channel : channels) {
    const auto [across, down] = channel.blocks_in_mcu;
    for (int y = 0; y < down; ++y) {
      for (int x = 0; x < across; ++x) {
        int16_t* block = unwanted != nullptr ? unwanted : channel.block(column * across + x, y);
        if (!reader.read(channel.dc_table, channel.ac_table, kPlaces.data(), channel.dc, block)) return false;
      }
    }
  }
  return true;
}

// Reads as far as the last row of `mcus`.
bool read_scan(const BaselineScan& scan, const PlainScan& plain, const Rect& mcus, Channels& channels) {
  const int64_t across = ceil_div(scan.size.width, int64_t{8} * scan.subsampling.width);
  std::vector<int16_t> unwanted(kGroupValues);
  size_t interval = 0;
  int64_t in_interval = 0;
  BlockReader reader(plain, interval);
  for (int row = 0; row < mcus.top + mcus.height; ++row) {
    for (int column = 0; column < across; ++column, ++in_interval) {
      if (in_interval > 0 && in_interval == scan.restart_interval) {
        if (++interval == plain.ends.size()) return false;
        reader = BlockReader(plain, interval);
        in_interval = channels[0].dc = channels[1].dc = channels[2].dc = 0;
      }
      const bool is_wanted = row >= mcus.top && column >= mcus.left && column < mcus.left + mcus.width;
      if (!read_mcu(reader, channels, column - mcus.left, is_wanted ? nullptr : unwanted.data())) return false;
    }
    if (row < mcus.top) continue;
    for (Channel& channel : channels) channel.finish_row(row);
  }
  return true;
}

// Those under `part`, and under the colour samples beside it, from which its own are interpolated.
Rect mcus_under(const BaselineScan& scan, const Rect& part) {
  const auto range = [](int start, int length, int limit, int subsampling) {
    const int beside = subsampling - 1, side = 8 * subsampling;
    const int first = std::max(start - beside, 0) / side;
    return std::pair(first, (std::min(start + length + beside, limit) - 1) / side + 1 - first);
  };
  const auto [left, width] = range(part.left, part.width, scan.size.width, scan.subsampling.width);
  const auto [top, height] = range(part.top, part.height, scan.size.height, scan.subsampling.height);
  return {left, top, width, height};
}

void decode_scan(const BaselineScan& scan, const Rect& part, std::optional<Image>& out) {
  const std::optional<PlainScan> plain = unstuff(scan.data);
  if (!plain) return;
  const Rect mcus = mcus_under(scan, part);
  Channels channels{Channel(scan.components[0], scan.subsampling, mcus), Channel(scan.components[1], {1, 1}, mcus),
                    Channel(scan.components[2], {1, 1}, mcus)};
  if (read_scan(scan, *plain, mcus, channels))
    out = to_rgb({channels[0].plane(), channels[1].plane(), channels[2].plane(), scan.subsampling, scan.size}, part);
}

}  // namespace
}  // namespace diptych::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::jpeg {

HWY_EXPORT(decode_scan);

std::optional<Image> decode_baseline(const BaselineScan& scan, const Rect& part) {
  std::optional<Image> image;
  HWY_DYNAMIC_DISPATCH(decode_scan)(scan, part, image);
  return image;
}

}  // namespace diptych::jpeg
#endif
