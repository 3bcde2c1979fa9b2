// rows_portable.h in AVX2. Each loop ends by redoing an overlapping last vector, so none writes past its row.
#pragma once
#include <cstring>

#include "avx2.h"
#include "rows_portable.h"

namespace foraug {

struct Avx2Rows {
  static constexpr bool IS_AVX2 = true;

  FORAUG_AVX2 static void widen(const u8* rgb, Pixel* out, int count) {
    if (count < 8) return PortableRows::widen(rgb, out, count);
    const __m256i spread = _mm256_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1,  //
                                            4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15, -1);
    for (int next = 0; next < count; next += 8) {
      const int x = lesser(next, count - 8);
      store(out + x, _mm256_shuffle_epi8(load_halves(rgb + 3 * x, rgb + 3 * x + 8), spread));
    }
  }

  template <class Row>
  FORAUG_AVX2 static void weigh_rows(Row row, const short* weights, int taps, u8* out, int bytes) {
    if (bytes < 32) return PortableRows::weigh_rows(row, weights, taps, out, bytes);
    switch ((taps + 1) / 2) {
      case 2: return weigh_row_pairs<2>(row, weights, taps, out, bytes);
      case 3: return weigh_row_pairs<3>(row, weights, taps, out, bytes);
      case 4: return weigh_row_pairs<4>(row, weights, taps, out, bytes);
      default: return weigh_row_pairs<0>(row, weights, taps, out, bytes);
    }
  }

  template <class Row>
  FORAUG_AVX2 static void weigh_box(Row row, const Box& box, u8* out, int bytes) {
    if (bytes < 32) return PortableRows::weigh_box(row, box, out, bytes);
    switch (box.radius) {
      case 0: return weigh_three(row(0), row(1), row(2), box.end_weight, out, bytes);
      case 1: return weigh_box_of<1>(row, box, out, bytes);
      case 2: return weigh_box_of<2>(row, box, out, bytes);
      case 3: return weigh_box_of<3>(row, box, out, bytes);
      default: return weigh_box_of<0>(row, box, out, bytes);
    }
  }

  FORAUG_AVX2 static void resize_two_rows(const Pixel* in, int width, const Span* spans, Weights weights, Pixel* out,
                                          int count) {
    if (count < 4) return PortableRows::resize_two_rows(in, width, spans, weights, out, count);
    switch (weights.longest) {
      case 1: case 2: case 3: case 4: return resize_by<4>(in, width, spans, weights, out, count);
      case 5: case 6: return resize_by<6>(in, width, spans, weights, out, count);
      case 7: case 8: return resize_by<8>(in, width, spans, weights, out, count);
      default: return resize_by<0>(in, width, spans, weights, out, count);
    }
  }

  // Around the cache: a batch is far larger, and an ordinary store would first fetch what it overwrites.
  template <class Element>
  FORAUG_AVX2 static void write_plane(const Pixel* image, int c, const Element* levels, Element* out, int count) {
    constexpr int STEP = 16 / sizeof(Element);
    int done = lesser<int>(-reinterpret_cast<u64>(out) % 16 / sizeof(Element), count);
    PortableRows::write_plane(image, c, levels, out, done);
    for (; done + STEP <= count; done += STEP) {
      const u8* in = reinterpret_cast<const u8*>(image + done) + c;
      typedef Element Vector __attribute__((vector_size(16)));
      Vector values;
      for (int i = 0; i < STEP; ++i) values[i] = levels[in[4 * i]];
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done), __m128i(values));
    }
    PortableRows::write_plane(image + done, c, levels, out + done, count - done);
    _mm_sfence();
  }

  FORAUG_AVX2 static void transform(const Operation& affine, const Pixel* in, Pixel* out, int height, int width) {
    constexpr int CHUNK = 256;
    AffineWeights across[PHASES];
    __m256i down[PHASES][2];
    for (int phase = 0; phase < PHASES; ++phase) {
      const AffineWeights weights = across[phase] = affine_weights(phase, affine.option);
      down[phase][0] = _mm256_set_m128i(_mm_set1_epi32(weights.own), _mm_set1_epi32(weights.before));
      down[phase][1] = _mm256_set_m128i(_mm_set1_epi32(weights.after), _mm_set1_epi32(weights.next));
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
          const Pixel* corner = in + top * width + first;
          const AffineWeights& columns = across[sources[X][i] & (PHASES - 1)];
          const __m256i* rows = down[sources[Y][i] & (PHASES - 1)];
          const __m256i halves =
              _mm256_add_epi32(_mm256_mullo_epi32(weigh_two_rows(corner, width, columns), rows[0]),
                               _mm256_mullo_epi32(weigh_two_rows(corner + 2 * width, width, columns), rows[1]));
          const __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
          const __m128i levels = _mm_packs_epi32(_mm_srai_epi32(sums, 2 * AFFINE_BITS), sums);
          *out = _mm_cvtsi128_si32(_mm_packus_epi16(levels, levels));
        }
      }
  }

 private:
  // Four pixels of two rows, weighed along each row: a row's four channels in each half.
  FORAUG_AVX2 static __m256i weigh_two_rows(const Pixel* in, int width, const AffineWeights& across) {
    return _mm256_sub_epi32(weigh_columns(in, width, reinterpret_cast<const short*>(&across), 4),
                            _mm256_set1_epi32(WEIGHT_HALF));
  }

  FORAUG_AVX2 static __m256i load_halves(const void* low, const void* high) {
    return _mm256_loadu2_m128i(static_cast<const __m128i*>(high), static_cast<const __m128i*>(low));
  }

  FORAUG_AVX2 static __m256i weight_pair(const short* weights) {
    int pair;
    std::memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
  }

  FORAUG_AVX2 static __m256i add_products(__m256i sums, __m256i level_pairs, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(level_pairs, weights));
  }

  FORAUG_AVX2 static __m256i levels_of(__m256i a, __m256i b, __m256i c, __m256i d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(_mm256_srai_epi32(a, WEIGHT_BITS), _mm256_srai_epi32(b, WEIGHT_BITS)),
                               _mm256_packs_epi32(_mm256_srai_epi32(c, WEIGHT_BITS), _mm256_srai_epi32(d, WEIGHT_BITS)));
  }

  // A known count of PAIRS keeps the weights and the row addresses in registers; 0 is any count.
  template <int PAIRS, class Row>
  FORAUG_AVX2 static void weigh_row_pairs(Row row, const short* __restrict weights, int taps, u8* __restrict out,
                                          int bytes) {
    const int pairs = PAIRS ? PAIRS : (taps + 1) / 2;
    const __m256i zero = _mm256_setzero_si256();
    for (int next = 0; next < bytes; next += 32) {
      const int i = lesser(next, bytes - 32);
      __m256i a = _mm256_set1_epi32(WEIGHT_HALF), b = a, c = a, d = a;
      for (int pair = 0; pair < pairs; ++pair) {
        const __m256i upper = load(row(2 * pair) + i), lower = load(row(lesser(2 * pair + 1, taps - 1)) + i);
        const __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
        const __m256i weight = weight_pair(weights + 2 * pair);
        a = add_products(a, _mm256_unpacklo_epi8(left, zero), weight);
        b = add_products(b, _mm256_unpackhi_epi8(left, zero), weight);
        c = add_products(c, _mm256_unpacklo_epi8(right, zero), weight);
        d = add_products(d, _mm256_unpackhi_epi8(right, zero), weight);
      }
      store(out + i, levels_of(a, b, c, d));
    }
  }

  // 32 levels or sums of levels, as 16-bit numbers.
  struct Wide {
    __m256i low, high;
  };

  FORAUG_AVX2 static Wide sum_of(__m256i a, __m256i b) {
    const __m256i ones = _mm256_set1_epi8(1);
    return {_mm256_maddubs_epi16(_mm256_unpacklo_epi8(a, b), ones), _mm256_maddubs_epi16(_mm256_unpackhi_epi8(a, b), ones)};
  }

  FORAUG_AVX2 static Wide widened(__m256i levels) {
    return {_mm256_unpacklo_epi8(levels, _mm256_setzero_si256()), _mm256_unpackhi_epi8(levels, _mm256_setzero_si256())};
  }

  // The weights add up to one, so this is the middle plus a share of its differences from the ends: one product.
  FORAUG_AVX2 static __m256i towards_ends(__m256i middle, __m256i ends, __m256i twice_end_weight) {
    return _mm256_add_epi16(
        middle, _mm256_mulhrs_epi16(_mm256_sub_epi16(ends, _mm256_add_epi16(middle, middle)), twice_end_weight));
  }

  FORAUG_AVX2 static void weigh_three(const u8* before, const u8* at, const u8* after, int end_weight, u8* out, int bytes) {
    const __m256i weight = _mm256_set1_epi16(2 * end_weight);
    for (int next = 0; next < bytes; next += 32) {
      const int i = lesser(next, bytes - 32);
      const Wide middle = widened(load(at + i)), ends = sum_of(load(before + i), load(after + i));
      store(out + i,
            _mm256_packus_epi16(towards_ends(middle.low, ends.low, weight), towards_ends(middle.high, ends.high, weight)));
    }
  }

  // The inner taps share one weight, so they are added first. A RADIUS of 0 is any radius.
  template <int RADIUS, class Row>
  FORAUG_AVX2 static void weigh_box_of(Row row, const Box& box, u8* __restrict out, int bytes) {
    const int radius = RADIUS ? RADIUS : box.radius;
    const __m256i weights = pairs_of(box.weight, box.end_weight), half = _mm256_set1_epi32(WEIGHT_HALF);
    for (int next = 0; next < bytes; next += 32) {
      const int i = lesser(next, bytes - 32);
      const Wide ends = sum_of(load(row(0) + i), load(row(2 * radius + 2) + i));
      Wide inner = widened(load(row(1) + i));
      for (int pair = 1; pair <= radius; ++pair) {
        const Wide more = sum_of(load(row(2 * pair) + i), load(row(2 * pair + 1) + i));
        inner = {_mm256_add_epi16(inner.low, more.low), _mm256_add_epi16(inner.high, more.high)};
      }
      store(out + i, levels_of(add_products(half, _mm256_unpacklo_epi16(inner.low, ends.low), weights),
                               add_products(half, _mm256_unpackhi_epi16(inner.low, ends.low), weights),
                               add_products(half, _mm256_unpacklo_epi16(inner.high, ends.high), weights),
                               add_products(half, _mm256_unpackhi_epi16(inner.high, ends.high), weights)));
    }
  }

  // One output of both rows, a row in each half of the vector.
  FORAUG_AVX2 static __m256i weigh_columns(const Pixel* in, int width, const short* weights, int taps) {
    const __m256i first_pair =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, 3, -1, 7, -1));
    const __m256i second_pair = _mm256_or_si256(first_pair, _mm256_set1_epi8(8));
    __m256i sums = _mm256_set1_epi32(WEIGHT_HALF);
    for (int tap = 0; tap < taps; tap += 4) {
      const __m256i pixels = load_halves(in + tap, in + width + tap);
      sums = add_products(sums, _mm256_shuffle_epi8(pixels, first_pair), weight_pair(weights + tap));
      if (tap + 2 < taps) sums = add_products(sums, _mm256_shuffle_epi8(pixels, second_pair), weight_pair(weights + tap + 2));
    }
    return sums;
  }

  template <int TAPS>
  FORAUG_AVX2 static void resize_by(const Pixel* in, int width, const Span* spans, Weights weights, Pixel* out, int count) {
    const int taps = TAPS ? TAPS : weights.longest;
    for (int next = 0; next < count; next += 4) {
      const i64 x = lesser(next, count - 4);
      __m256i sums[4];
      for (int i = 0; i < 4; ++i) sums[i] = weigh_columns(in + spans[x + i].start, width, weights.of(x + i), taps);
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + count + x), reinterpret_cast<__m128i*>(out + x),
                           levels_of(sums[0], sums[1], sums[2], sums[3]));
    }
  }
};

}  // namespace foraug
