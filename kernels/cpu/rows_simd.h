// rows_portable.h for the Vector that is defined before this file.
// Each loop ends by redoing an overlapping last vector, so none writes past its row.
#pragma once
#include "colours_simd.h"

namespace foraug {
namespace {

struct SimdRows : SimdColours {
  static void widen(const u8* rgb, Pixel* out, int count) {
    // A lane reads 16 bytes for its 12, so the last pixels are left over.
    const Vector spread = in_each_lane(_mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
    const int most = count - 2 < VECTOR_PIXELS ? 0 : count - 2;
    for (int next = 0; next < most; next += VECTOR_PIXELS) {
      const i64 x = lesser(next, most - VECTOR_PIXELS);
      store(out + x, SIMD(shuffle_epi8)(load_lanes([=](int lane) { return rgb + 3 * x + 12 * lane; }), spread));
    }
    PortableRows::widen(rgb + 3 * most, out + most, count - most);
  }

  static void narrow(const Pixel* in, u8* rgb, int count) {
    // A lane writes 16 bytes for its 12, so the last pixels are left over.
    const Vector packed = in_each_lane(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    i64 x = 0;
    for (; x + VECTOR_PIXELS + 2 <= count; x += VECTOR_PIXELS)
      store_lanes([=](int lane) { return rgb + 3 * x + 12 * lane; }, SIMD(shuffle_epi8)(load(in + x), packed));
    PortableRows::narrow(in + x, rgb + 3 * x, count - x);
  }

  static void blend_row(const Pixel* under, const Pixel* over, const u8* alpha, bool feathered, Pixel* out, int count) {
    if (count < VECTOR_PIXELS) return PortableRows::blend_row(under, over, alpha, feathered, out, count);
    const Vector if_feathered = SIMD(set1_epi8)(feathered ? -1 : 0), colours = SIMD(set1_epi32)(~ALPHA);
    auto at = [=](int x) {
      const Vector levels = four_times(alpha + x), weights = SIMD(subs_epu8)(levels, ~levels & if_feathered);
      return (blended(under ? load(under + x) : Vector{}, load(over + x), weights) & colours) | (weights & ~colours);
    };
    const Vector last = at(count - VECTOR_PIXELS);  // before the loop overwrites a part of it
    for (int x = 0; x < count - VECTOR_PIXELS; x += VECTOR_PIXELS) store(out + x, at(x));
    store(out + count - VECTOR_PIXELS, last);
  }

  template <class Row>
  static void weigh_rows(Row row, const short* weights, int taps, u8* out, int bytes) {
    if (bytes < VECTOR_BYTES) return PortableRows::weigh_rows(row, weights, taps, out, bytes);
    switch ((taps + 1) / 2) {
      case 2: return weigh_row_pairs<2>(row, weights, taps, out, bytes);
      case 3: return weigh_row_pairs<3>(row, weights, taps, out, bytes);
      case 4: return weigh_row_pairs<4>(row, weights, taps, out, bytes);
      default: return weigh_row_pairs<0>(row, weights, taps, out, bytes);
    }
  }

  template <class Row>
  static void weigh_box(Row row, const Box& box, u8* out, int bytes) {
    constexpr int MAX_RADIUS = 31;  // whose sums fit 16 bits
    if (bytes < VECTOR_BYTES || box.radius > MAX_RADIUS) return PortableRows::weigh_box(row, box, out, bytes);
    switch (box.radius) {
      case 0: return weigh_three(row(0), row(1), row(2), box.end_weight, out, bytes);
      case 1: return weigh_box_of<1>(row, box, out, bytes);
      case 2: return weigh_box_of<2>(row, box, out, bytes);
      case 3: return weigh_box_of<3>(row, box, out, bytes);
      default: return weigh_box_of<0>(row, box, out, bytes);
    }
  }

  static void resize_rows(const Pixel* in, i64 stride, int rows, const Columns& columns, Pixel* out) {
    if (columns.count < 4) return PortableRows::resize_rows(in, stride, rows, columns, out);
    switch ((columns.longest + 1) / 2) {
      case 1: case 2: return resize_by<4>(in, stride, rows, columns, out);
      case 3: return resize_by<6>(in, stride, rows, columns, out);
      case 4: return resize_by<8>(in, stride, rows, columns, out);
      default: return resize_by<0>(in, stride, rows, columns, out);
    }
  }

  // Around the cache: a batch is far larger, and an ordinary store would first fetch what it overwrites.
  template <class Element>
  static void write_plane(const Pixel* image, int c, const Element* levels, Element* out, int count) {
    constexpr int STEP = 16 / sizeof(Element);
    int done = lesser<int>(-reinterpret_cast<u64>(out) % 16 / sizeof(Element), count);
    PortableRows::write_plane(image, c, levels, out, done);
    for (; done + STEP <= count; done += STEP)
      stream_lane(out + done, [=](int i) { return levels[reinterpret_cast<const u8*>(image + done)[4 * i + c]]; });
    PortableRows::write_plane(image + done, c, levels, out + done, count - done);
    _mm_sfence();
  }

  template <class Element>
  static void write_pixels(const Pixel* image, const Element* levels, Element* out, int count) {
    constexpr int STEP = 16 / sizeof(Element);
    i64 done = 0;
    while (done < count && reinterpret_cast<u64>(out + 3 * done) % 16) ++done;
    PortableRows::write_pixels(image, levels, out, done);
    for (; done + STEP <= count; done += STEP)
#pragma GCC unroll 3
      for (int first = 0; first < 3 * STEP; first += STEP)
        stream_lane(out + 3 * done + first, [=](int i) {
          const int c = (first + i) % 3;
          return levels[256 * c + reinterpret_cast<const u8*>(image + done + (first + i) / 3)[c]];
        });
    PortableRows::write_pixels(image + done, levels, out + 3 * done, count - done);
    _mm_sfence();
  }

  // A pixel's four rows of taps go in the lanes.
  __attribute__((flatten)) static void transform(const Operation& affine, const Pixel* in, Pixel* out, int height, int width) {
    constexpr int CHUNK = 256;
    AffineWeights across[PHASES];
    alignas(Vector) int down[PHASES][4][4];
    for (int phase = 0; phase < PHASES; ++phase) {
      const AffineWeights weights = across[phase] = affine_weights(phase, affine.option);
      const int by_row[] = {weights.before, weights.own, weights.next, weights.after};
      for (int row = 0; row < 4; ++row) std::fill_n(down[phase][row], 4, by_row[row]);
    }
    for (int y = 0; y < height; ++y)
      for (int left = 0; left < width; left += CHUNK) {
        const int count = lesser(CHUNK, width - left);
        int sources[2][CHUNK];
        for (int i = 0; i < count; ++i) {
          sources[Y][i] = affine_source(affine.values + 3, y, left + i, height);
          sources[X][i] = affine_source(affine.values, y, left + i, width);
        }
        for (int i = 0; i < count; ++i, ++out) {
          const int top = (sources[Y][i] >> PHASE_BITS) - 1, first = (sources[X][i] >> PHASE_BITS) - 1;
          if (top < 0 || top + 4 > height || first < 0 || first + 4 > width) {
            *out = interpolated(affine, in, height, width, sources[Y][i], sources[X][i]);
            continue;
          }
          const short* columns = reinterpret_cast<const short*>(&across[sources[X][i] & (PHASES - 1)]);
          Ints sums = {};
          for (int row = 0; row < 4; row += LANES) {
            const Pixel* corner = in + (top + row) * width + first;
            sums += Ints(weigh_columns([=](int lane) { return corner + lane * i64(width); }, columns, 4, 0)) *
                    Ints(load(down[sources[Y][i] & (PHASES - 1)][row]));
          }
          const __m128i levels = _mm_packs_epi32(_mm_srai_epi32(sum_of_lanes(Vector(sums)), 2 * AFFINE_BITS), __m128i{});
          *out = _mm_cvtsi128_si32(_mm_packus_epi16(levels, levels));
        }
      }
  }

 private:
  template <class Element, class Value>
  static FORAUG_INLINE void stream_lane(Element* out, Value value) {
    typedef Element Lane __attribute__((vector_size(16)));
    Lane values;
#pragma GCC unroll 16
    for (int i = 0; i < int(16 / sizeof(Element)); ++i) values[i] = value(i);
    _mm_stream_si128(reinterpret_cast<__m128i*>(out), __m128i(values));
  }

  // `lanes_over_255` of each pair's weighted sum. The product takes signed levels, so they move down by 128. Moving the
  // sum up again by 128 × 256 instead of 128 × 255 also rounds it.
  static Shorts weighed(Vector weight_pairs, Vector level_pairs) {
    const Vector sums = SIMD(maddubs_epi16)(weight_pairs, level_pairs ^ SIMD(set1_epi8)(-128));
    return Shorts(SIMD(mulhi_epu16)(sums ^ SIMD(set1_epi16)(-128 * 256), SIMD(set1_epi16)(257)));
  }

  static Vector blended(Vector under, Vector over, Vector weights) {
    return to_bytes(weighed(SIMD(unpacklo_epi8)(~weights, weights), SIMD(unpacklo_epi8)(under, over)),
                    weighed(SIMD(unpackhi_epi8)(~weights, weights), SIMD(unpackhi_epi8)(under, over)));
  }

  static Vector weight_pair(const short* weights) {
    int pair;
    std::memcpy(&pair, weights, sizeof pair);
    return SIMD(set1_epi32)(pair);
  }

  // A known count of PAIRS keeps the weights and the row addresses in registers; 0 is any count.
  template <int PAIRS, class Row>
  static void weigh_row_pairs(Row row, const short* __restrict weights, int taps, u8* __restrict out, int bytes) {
    const int pairs = PAIRS ? PAIRS : (taps + 1) / 2;
    const Vector half = SIMD(set1_epi32)(WEIGHT_HALF);
    for (int next = 0; next < bytes; next += VECTOR_BYTES) {
      const int i = lesser(next, bytes - VECTOR_BYTES);
      Vector a = half, b = half, c = half, d = half;
      for (int pair = 0; pair < pairs; ++pair) {
        const Vector upper = load(row(2 * pair) + i), lower = load(row(lesser(2 * pair + 1, taps - 1)) + i);
        const Wide left = widened(SIMD(unpacklo_epi8)(upper, lower)), right = widened(SIMD(unpackhi_epi8)(upper, lower));
        const Vector weight = weight_pair(weights + 2 * pair);
        a = add_products(a, Vector(left.low), weight), b = add_products(b, Vector(left.high), weight);
        c = add_products(c, Vector(right.low), weight), d = add_products(d, Vector(right.high), weight);
      }
      store(out + i, levels_of({a, b, c, d}));
    }
  }

  // A vector of levels, or of sums of levels, as 16-bit numbers.
  struct Wide {
    Shorts low, high;
  };

  static Wide sum_of(Vector a, Vector b) {
    const Vector ones = SIMD(set1_epi8)(1);
    return {Shorts(SIMD(maddubs_epi16)(SIMD(unpacklo_epi8)(a, b), ones)),
            Shorts(SIMD(maddubs_epi16)(SIMD(unpackhi_epi8)(a, b), ones))};
  }

  static Wide widened(Vector levels) {
    return {Shorts(SIMD(unpacklo_epi8)(levels, Vector{})), Shorts(SIMD(unpackhi_epi8)(levels, Vector{}))};
  }

  // The weights add up to one, so this is the middle plus a share of its differences from the ends: one product.
  static void weigh_three(const u8* before, const u8* at, const u8* after, int end_weight, u8* out, int bytes) {
    for (int next = 0; next < bytes; next += VECTOR_BYTES) {
      const int i = lesser(next, bytes - VECTOR_BYTES);
      const Wide middle = widened(load(at + i)), ends = sum_of(load(before + i), load(after + i));
      store(out + i, to_bytes(middle.low + times_fraction(ends.low - middle.low - middle.low, 2 * end_weight),
                              middle.high + times_fraction(ends.high - middle.high - middle.high, 2 * end_weight)));
    }
  }

  // The weights add up to one. So twice the result is the sum of the ends, plus a share of how far the inner taps lie
  // above those: one product of 16 bits. A RADIUS of 0 is any radius.
  template <int RADIUS, class Row>
  static void weigh_box_of(Row row, const Box& box, u8* __restrict out, int bytes) {
    const int radius = RADIUS ? RADIUS : box.radius;
    const short width = 2 * radius + 1;
    const Vector share = SIMD(set1_epi16)(4 * box.weight);
    auto level = [=](Shorts inner, Shorts ends) {
      const Shorts twice = ends + Shorts(SIMD(mulhi_epi16)(Vector(inner + inner - ends * width), share));
      return Shorts(SIMD(avg_epu16)(Vector(twice), Vector{}));
    };
    for (int next = 0; next < bytes; next += VECTOR_BYTES) {
      const int i = lesser(next, bytes - VECTOR_BYTES);
      const Wide ends = sum_of(load(row(0) + i), load(row(2 * radius + 2) + i));
      Wide inner = widened(load(row(1) + i));
      for (int pair = 1; pair <= radius; ++pair) {
        const Wide more = sum_of(load(row(2 * pair) + i), load(row(2 * pair + 1) + i));
        inner = {inner.low + more.low, inner.high + more.high};
      }
      store(out + i, to_bytes(level(inner.low, ends.low), level(inner.high, ends.high)));
    }
  }

  // One output of several rows: the four channels of `row(lane)` in each lane.
  template <class Row>
  static FORAUG_INLINE Vector weigh_columns(Row row, const short* weights, int taps, int bias) {
    const Vector first_pair = in_each_lane(_mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    const Vector second_pair = first_pair | SIMD(set1_epi8)(8);
    Vector sums = SIMD(set1_epi32)(bias);
    for (int tap = 0; tap < taps; tap += 4) {
      const Vector pixels = load_lanes([=](int lane) { return row(lane) + tap; });
      sums = add_products(sums, SIMD(shuffle_epi8)(pixels, first_pair), weight_pair(weights + tap));
      if (tap + 2 < taps) sums = add_products(sums, SIMD(shuffle_epi8)(pixels, second_pair), weight_pair(weights + tap + 2));
    }
    return sums;
  }

  template <int TAPS>
  static void resize_by(const Pixel* in, i64 stride, int rows, const Columns columns, Pixel* out) {
    const int taps = TAPS ? TAPS : columns.longest, count = columns.count;
    for (int top = 0; top < rows; top += LANES) {
      auto row = [=](int lane) -> i64 { return lane ? lesser(top + lane, rows - 1) : top; };
      for (int next = 0; next < count; next += 4) {
        const i64 x = lesser(next, count - 4);
        Vector sums[4];
        for (int i = 0; i < 4; ++i) {
          const i64 start = columns.spans[x + i].start;
          sums[i] = weigh_columns([=](int lane) { return in + row(lane) * stride + start; }, columns.weights_of(x + i), taps,
                                  WEIGHT_HALF);
        }
        store_lanes([=](int lane) { return out + row(lane) * count + x; }, levels_of(sums));
      }
    }
  }
};

}  // namespace
}  // namespace foraug
