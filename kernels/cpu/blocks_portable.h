// The decoder's inner loops in plain C++. blocks_simd.h gives the same bytes.
#pragma once
#include "render.h"

namespace foraug {
namespace {

struct Pair {
  short first, second;
};

// Unsigned, so that a damaged block's sums wrap.
inline u32 dot(Pair pair, int first, int second) { return u32(pair.first * first) + u32(pair.second * second); }

// Writes a block's 8×8 levels, and leaves the block zeroed.
inline void transform_block(short* block, const short* quantisers, u8* out, int stride) {
  for (int column = 0; column < 16; column += 2) {
    short* in = block + column;
    const short* steps = quantisers + column;
    auto pair_at = [=](int slot) { return Pair{short(in[slot] * steps[slot]), short(in[slot + 1] * steps[slot + 1])}; };
    auto emit = [=](int row, u32 sum) { in[slot_of(row, 0)] = short(clamp(int(sum) >> COLUMN_SHIFT, -32768, 32767)); };
    const Pair pair04 = pair_at(0), pair26 = pair_at(16), pair13 = pair_at(32), pair57 = pair_at(48);
    FORAUG_IDCT_PASS(dot, emit, pair04, pair26, pair13, pair57, COLUMN_BIAS)
  }
  for (int row = 0; row < 8; ++row) {
    short* in = block + slot_of(row, 0);
    const Pair pair04 = {in[0], in[2]}, pair26 = {in[4], in[6]}, pair13 = {in[8], in[10]}, pair57 = {in[12], in[14]};
    u64 levels = 0;
    auto emit = [&](int x, u32 sum) {
      levels |= u64(clamp(int(sum) >> ROW_SHIFT, 0, 255)) << 8 * x;
      in[2 * x] = 0;
    };
    FORAUG_IDCT_PASS(dot, emit, pair04, pair26, pair13, pair57, ROW_BIAS)
    *reinterpret_cast<u64*>(out + row * stride) = levels;
  }
}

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
    if (others) return block[0] = dc, transform_block(block, quantisers, out, stride);
    for (int row = 0; row < 8; ++row) std::memset(out + row * stride, clamp(((dc * quantisers[0] + 4) >> 3) + 128, 0, 255), 8);
  }

  static void convert_row(const PlaneRow row, Pixel* out, int width) {
    for (int x = 0; x < width; ++x) out[x] = pixel_at(row, x);
  }
};

}  // namespace
}  // namespace foraug
