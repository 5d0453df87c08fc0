#pragma once

#include "image/codecs/jpeg_huffman.h"
#include "image/image.h"

// A decoder for the commonest JPEGs, where pixels need not be libjpeg's to the bit.
namespace diptych::jpeg {

// The one scan of an 8-bit file in Y, Cb and Cr, as its headers describe it.
struct BaselineScan {
  struct Component {
    std::span<const uint16_t> quantizers;  // 64, by rows.
    HuffmanSpec dc;
    HuffmanSpec ac;
  };

  Size size;
  Size subsampling;  // The pixels of one colour sample: 1 or 2 each way.
  std::array<Component, 3> components;
  int64_t restart_interval = 0;
  std::string_view data;  // From the scan's first byte to the file's last.
};

// `part` in RGB, with the same bytes on every instruction set. Empty if the scan is irregular in any way: it is
// libjpeg that decides what is damage and what it looks like.
std::optional<Image> decode_baseline(const BaselineScan& scan, const Rect& part);

}  // namespace diptych::jpeg
