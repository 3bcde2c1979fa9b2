// The loops that gain from AVX-512's shuffles of bytes across a whole vector.
#pragma once
#include "rows_simd.h"

namespace foraug {
namespace {

struct Avx512Rows : SimdRows {
  static void resize_rows(const Pixel* in, i64 stride, int rows, const Columns& columns, Pixel* out) {
    const int pairs = (columns.longest + 1) / 2;
    if (columns.count < 16 || columns.longest_step > MAX_STEP || pairs > MAX_PAIRS)
      return SimdRows::resize_rows(in, stride, rows, columns, out);
    switch (pairs) {
      case 1: case 2: return resize_by<2>(in, stride, rows, columns, out);
      case 3: return resize_by<3>(in, stride, rows, columns, out);
      case 4: return resize_by<4>(in, stride, rows, columns, out);
      default: return resize_by<0>(in, stride, rows, columns, out);
    }
  }

  // A table of 256 bytes fits four vectors, so each byte of the Elements is looked up by itself.
  template <class Element>
  static void write_plane(const Pixel* image, int c, const Element* levels, Element* out, int count) {
    constexpr int SIZE = sizeof(Element), PER_LANE = 16 / SIZE;
    alignas(Vector) u8 tables[SIZE][256], order[64];
    for (int byte = 0; byte < SIZE; ++byte)
      for (int level = 0; level < 256; ++level) tables[byte][level] = levels[level] >> 8 * byte;
    // Joining the bytes again goes lane by lane, which this order of the pixels makes up for.
    u64 from_last_two = 0;
    for (int i = 0; i < 64; ++i) {
      const int pixel = i % 16 / PER_LANE * 4 * PER_LANE + i / 16 * PER_LANE + i % PER_LANE;
      order[i] = 4 * pixel + c, from_last_two |= u64(pixel / 32) << i;
    }
    int done = lesser<int>(-reinterpret_cast<u64>(out) % 64 / SIZE, count);
    PortableRows::write_plane(image, c, levels, out, done);
    for (; done + 64 <= count; done += 64) {
      const Vector picked = pick_of_256(image + done, load(order), from_last_two);
      Vector parts[SIZE];
      for (int byte = 0; byte < SIZE; ++byte) parts[byte] = pick_of_256(tables[byte], picked, _mm512_movepi8_mask(picked));
      for (int width = 1; width < SIZE; width *= 2) {
        Vector joined[SIZE];
        for (int i = 0; i < SIZE / 2; ++i) {
          joined[2 * i] = _mm512_unpacklo_epi8(parts[i], parts[i + SIZE / 2]);
          joined[2 * i + 1] = _mm512_unpackhi_epi8(parts[i], parts[i + SIZE / 2]);
        }
        for (int i = 0; i < SIZE; ++i) parts[i] = joined[i];
      }
      for (int i = 0; i < SIZE; ++i) _mm512_stream_si512(reinterpret_cast<Vector*>(out + done) + i, parts[i]);
    }
    PortableRows::write_plane(image + done, c, levels, out + done, count - done);
    _mm_sfence();
  }

 private:
  // Four outputs whose spans start this far apart find four taps each in one vector of Pixels.
  static constexpr int MAX_STEP = 4, MAX_PAIRS = 10;

  // The `places` give the lower seven bits of each index, and `upper_half` the eighth.
  static Vector pick_of_256(const void* bytes, Vector places, __mmask64 upper_half) {
    const Vector* table = static_cast<const Vector*>(bytes);
    return _mm512_mask_blend_epi8(upper_half, _mm512_permutex2var_epi8(load(table), places, load(table + 1)),
                                  _mm512_permutex2var_epi8(load(table + 2), places, load(table + 3)));
  }

  // Sixteen outputs at a time, one in each lane of four vectors. It goes down the rows with their weights in registers.
  template <int PAIRS>
  static void resize_by(const Pixel* in, i64 stride, int rows, const Columns columns, Pixel* out) {
    const int pairs = PAIRS ? PAIRS : (columns.longest + 1) / 2, count = columns.count;
    const Vector first_pair = in_each_lane(_mm_setr_epi16(0, 4, 1, 5, 2, 6, 3, 7));
    const Vector transposed = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const Vector lane_starts = _mm512_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6);
    for (int next = 0; next < count; next += 16) {
      const i64 x = lesser(next, count - 16);
      const Pixel* windows[4];
      Vector places[4][2], weights[4][PAIRS ? PAIRS : MAX_PAIRS];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Span* spans = columns.spans + x + 4 * i;
        const int first = lesser(lesser(spans[0].start, spans[1].start), lesser(spans[2].start, spans[3].start));
        const Vector offsets = Vector(Ints(_mm512_permutexvar_epi32(lane_starts, load_half(spans))) - first);
        windows[i] = in + first;
        places[i][0] = Vector(Ints(first_pair) + Ints(offsets) * 0x00040004);
        places[i][1] = _mm512_add_epi16(places[i][0], _mm512_set1_epi16(8));
        Vector four_pairs = {};
        for (int pair = 0; pair < pairs; ++pair) {
          if (pair % 4 == 0) four_pairs = load_lanes([&](int lane) { return columns.weights_of(x + 4 * i + lane) + 2 * pair; });
          weights[i][pair] = Vector(_mm512_permutevar_ps(Floats(four_pairs), _mm512_set1_epi32(pair)));
        }
      }
      for (i64 y = 0; y < rows; ++y) {
        Vector sums[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          sums[i] = _mm512_set1_epi32(WEIGHT_HALF);
          for (int pair = 0; pair < pairs; pair += 2) {
            const Vector pixels = load(windows[i] + y * stride + 2 * pair);
            for (int half = 0; half < 2 && pair + half < pairs; ++half)
              sums[i] = add_products(sums[i], _mm512_maskz_permutexvar_epi8(LOW_BYTES, places[i][half], pixels),
                                     weights[i][pair + half]);
          }
        }
        store(out + y * count + x, _mm512_permutexvar_epi32(transposed, levels_of(sums)));
      }
    }
  }
};

}  // namespace
}  // namespace foraug
