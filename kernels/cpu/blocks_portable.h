// The decoder's inner loops in plain C++. blocks_simd.h gives the same bytes.
#pragma once
#include "render.h"

namespace foraug {
namespace {

struct PortableBlocks {
  static constexpr int GROUP = 1;  // blocks that the IDCT takes at once

  static u8* copy_until_255(const u8*& in, const u8* end, u8* out) {
    while (in < end && *in != 255) *out++ = *in++;
    return out;
  }

  // Leaves the coefficients zeroed.
  static void inverse_dct(short* block, const short* quantisers, u8* out, int stride) {
    const int dc = std::exchange(block[0], 0);
    short others = 0;
    for (int slot = 0; slot < 64; ++slot) others |= block[slot];
    if (others) return block[0] = dc, foraug::inverse_dct(block, quantisers, out, stride);
    for (int row = 0; row < 8; ++row) std::memset(out + row * stride, clamp(((dc * quantisers[0] + 4) >> 3) + 128, 0, 255), 8);
  }

  static void convert_row(const PlaneRow row, Pixel* out, int width) {
    for (int x = 0; x < width; ++x) out[x] = pixel_at(row, x);
  }
};

}  // namespace
}  // namespace foraug
