// The CPU back end's three inner loops in plain C++. rows_avx2.h gives the same bytes.
#pragma once
#include "maths.h"

namespace foraug {

struct PortableRows {
  static constexpr bool IS_AVX2 = false;

  // Packed RGB to Pixels with an alpha of 0.
  static void widen(const u8* __restrict rgb, Pixel* __restrict out, int count) {
    for (int x = 0; x < count; ++x) out[x] = pixel_of(rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2], 0);
  }

  // out[i] is the weighted sum of row(tap)[i]. `weights` is padded with a 0 to an even length.
  template <class Row>
  static void weigh_rows(Row row, const short* weights, int taps, u8* __restrict out, int bytes) {
    constexpr int CHUNK = 512;
    for (int start = 0; start < bytes; start += CHUNK) {
      const int count = lesser(CHUNK, bytes - start);
      int sums[CHUNK] = {};
      for (int tap = 0; tap < taps; ++tap) {
        const u8* in = row(tap) + start;
        for (int i = 0; i < count; ++i) sums[i] += short(in[i]) * weights[tap];
      }
      for (int i = 0; i < count; ++i) out[start + i] = level_of(sums[i]);
    }
  }

  // Resizes two consecutive rows from `width` to `count` Pixels.
  static void resize_two_rows(const Pixel* in, int width, const Span* spans, const short* weights, int taps,
                              Pixel* out, int count) {
    for (int row = 0; row < 2; ++row)
      for (int x = 0; x < count; ++x) {
        const u8* levels = reinterpret_cast<const u8*>(in + row * width + spans[x].start);
        int sums[4] = {};
        for (int tap = 0; tap < spans[x].length; ++tap)
          for (int c = 0; c < 4; ++c) sums[c] += levels[4 * tap + c] * weights[x * taps + tap];
        out[row * count + x] = pixel_of(level_of(sums[0]), level_of(sums[1]), level_of(sums[2]), level_of(sums[3]));
      }
  }
};

}  // namespace foraug
