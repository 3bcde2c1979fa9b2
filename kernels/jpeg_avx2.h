// jpeg.h's IDCT and colour conversion in AVX2, with the same bytes.
#pragma once
#include <cstring>

#include "avx2.h"
#include "jpeg.h"

namespace foraug {

struct Avx2Blocks {
  // It may write up to a vector past what it copies.
  FORAUG_AVX2 static u8* copy_until_255(const u8*& in, const u8* end, u8* out) {
    for (; end - in >= 32; in += 32, out += 32) {
      const __m256i bytes = load(in);
      store(out, bytes);
      if (const u32 found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)))) {
        in += __builtin_ctz(found);
        return out + __builtin_ctz(found);
      }
    }
    while (in < end && *in != 255) *out++ = *in++;
    return out;
  }

  FORAUG_AVX2 static void inverse_dct(short* block, const short* quantisers, u8* out, int stride) {
    __m256i pairs[4], lines[8];
    for (int i = 0; i < 4; ++i) {
      pairs[i] = _mm256_mullo_epi16(load(block + 16 * i), load(quantisers + 16 * i));
      store(block + 16 * i, _mm256_setzero_si256());
    }
    transform<COLUMN_SHIFT, COLUMN_BIAS>(pairs, lines);

    // Each line is now a row, with its columns in pairs. Gather each pair from all eight rows.
    for (int top = 0; top < 8; top += 4) {
      const __m256 upper = _mm256_castsi256_ps(_mm256_packs_epi32(lines[top], lines[top + 1]));
      const __m256 lower = _mm256_castsi256_ps(_mm256_packs_epi32(lines[top + 2], lines[top + 3]));
      lines[top] = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, 0x88));
      lines[top + 1] = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, 0xdd));
    }
    for (int i = 0; i < 2; ++i) {
      pairs[i] = _mm256_permute2x128_si256(lines[i], lines[i + 4], 0x20);
      pairs[i + 2] = _mm256_permute2x128_si256(lines[i], lines[i + 4], 0x31);
    }
    transform<ROW_SHIFT, ROW_BIAS>(pairs, lines);

    const __m256i left = four_columns(lines), right = four_columns(lines + 4);
    store_rows(_mm256_unpacklo_epi32(left, right), out, stride);
    store_rows(_mm256_unpackhi_epi32(left, right), out + 2 * stride, stride);
  }

  // Writes up to 15 Pixels past `width`, and reads up to 16 bytes around the planes' rows.
  FORAUG_AVX2 static void convert_row(const PlaneRow& row, Pixel* out, int width) {
    if (row.wide && !row.smooths) {
      for (int x = 0; x < width; ++x) out[x] = pixel_at(row, x);
    } else if (row.wide) {
      convert_smoothed(row, out, width);
      // At the image's edges the loop saw past the chroma.
      if (row.first == 0) out[0] = pixel_at(row, 0);
      if ((row.first + width - 1) / 2 == row.last_chroma) out[width - 1] = pixel_at(row, width - 1);
    } else {
      const u8 *luma = row.luma + row.first, *blue = row.near_blue + row.first, *red = blue + row.to_red;
      const __m256i middle = _mm256_set1_epi16(128);
      if (row.coloured)
        for (int x = 0; x < width; x += 16)
          store_colours(widened(luma + x), _mm256_sub_epi16(widened(blue + x), middle),
                        _mm256_sub_epi16(widened(red + x), middle), out + x);
      else
        for (int x = 0; x < width; x += 16) store_pixels(widened(luma + x), widened(luma + x), widened(luma + x), out + x);
    }
  }

 private:
  typedef u32 Sums __attribute__((vector_size(32)));

  FORAUG_AVX2 static Sums dot(__m256i pairs, int first, int second) {
    return Sums(_mm256_madd_epi16(pairs, pairs_of(first, second)));
  }

  template <int SHIFT, u32 BIAS>
  FORAUG_AVX2 static void transform(const __m256i* pairs, __m256i* lines) {
#define FORAUG_EMIT(i, sums) lines[i] = _mm256_srai_epi32(__m256i(sums), SHIFT)
    FORAUG_IDCT_PASS(dot, FORAUG_EMIT, pairs[0], pairs[1], pairs[2], pairs[3], BIAS)
#undef FORAUG_EMIT
  }

  // Four bytes for each of the eight rows.
  FORAUG_AVX2 static __m256i four_columns(const __m256i* columns) {
    const __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32(columns[0], columns[1]), _mm256_packs_epi32(columns[2], columns[3]));
    return _mm256_shuffle_epi8(
        bytes, _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)));
  }

  // Rows 0, 1, 4 and 5 from `out` on.
  FORAUG_AVX2 static void store_rows(__m256i rows, u8* out, i64 stride) {
    const __m128i halves[] = {_mm256_castsi256_si128(rows), _mm256_extracti128_si256(rows, 1)};
    for (int half = 0; half < 2; ++half, out += 4 * stride) {
      _mm_storel_epi64(reinterpret_cast<__m128i*>(out), halves[half]);
      _mm_storeh_pi(reinterpret_cast<__m64*>(out + stride), _mm_castsi128_ps(halves[half]));
    }
  }

  FORAUG_AVX2 static __m256i load_twice(const u8* from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  // Sixteen pixels sit in this order, from which `store_pixels` needs no shuffle across the vector's halves.
  FORAUG_AVX2 static __m256i columns() { return _mm256_setr_epi16(0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15); }

  FORAUG_AVX2 static __m256i widened(const u8* levels) {
    return _mm256_shuffle_epi8(load_twice(levels), _mm256_or_si256(columns(), _mm256_set1_epi16(-256)));
  }

  FORAUG_AVX2 static void convert_smoothed(const PlaneRow& row, Pixel* out, int width) {
    // For each pixel, the places of its own chroma sample and of the neighbour, in a load that starts one sample early.
    const __m256i one = _mm256_set1_epi16(1), x = _mm256_add_epi16(columns(), _mm256_set1_epi16(row.first % 2));
    const __m256i odd = _mm256_and_si256(x, one), half = _mm256_srli_epi16(x, 1);
    const __m256i other = _mm256_add_epi16(half, _mm256_add_epi16(odd, odd));
    const __m256i places = _mm256_or_si256(_mm256_add_epi16(half, one), _mm256_slli_epi16(other, 8));
    const __m256i bias = _mm256_add_epi16(_mm256_set1_epi16(row.even_bias - 128 * 16),
                                          _mm256_mullo_epi16(odd, _mm256_set1_epi16(row.odd_bias - row.even_bias)));
    const u8 *luma = row.luma + row.first, *near = row.near_blue + row.first / 2 - 1, *far = row.far_blue + row.first / 2 - 1;
    const i64 to_red = row.to_red;
    for (int x = 0; x < width; x += 16, near += 8, far += 8)
      store_colours(widened(luma + x), smoothed(near, far, places, bias),
                    smoothed(near + to_red, far + to_red, places, bias), out + x);
  }

  FORAUG_AVX2 static __m256i smoothed(const u8* near, const u8* far, __m256i places, __m256i bias) {
    const __m256i of_near = _mm256_maddubs_epi16(_mm256_shuffle_epi8(load_twice(near), places), _mm256_set1_epi16(9 | 3 << 8));
    const __m256i of_far = _mm256_maddubs_epi16(_mm256_shuffle_epi8(load_twice(far), places), _mm256_set1_epi16(3 | 1 << 8));
    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_add_epi16(of_near, bias), of_far), 4);
  }

  FORAUG_AVX2 static __m256i green_share(__m256i blue_and_red) {
    const __m256i sums = _mm256_madd_epi16(blue_and_red, pairs_of(-22554, 65536 - 46802));
    return _mm256_srai_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(32768)), 16);
  }

  // `pixel_at`'s factors, split into a whole number and a fraction that 16 bits hold. These round as those do.
  FORAUG_AVX2 static void store_colours(__m256i luma, __m256i blue, __m256i red, Pixel* out) {
    const __m256i green =
        _mm256_packs_epi32(green_share(_mm256_unpacklo_epi16(blue, red)), green_share(_mm256_unpackhi_epi16(blue, red)));
    store_pixels(_mm256_add_epi16(_mm256_add_epi16(luma, red), _mm256_mulhrs_epi16(red, _mm256_set1_epi16(13173))),
                 _mm256_add_epi16(_mm256_sub_epi16(luma, red), green),
                 _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(blue, blue)),
                                  _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(-7471))),
                 out);
  }

  FORAUG_AVX2 static void store_pixels(__m256i red, __m256i green, __m256i blue, Pixel* out) {
    const __m256i red_then_blue = _mm256_packus_epi16(red, blue),
                  green_then_0 = _mm256_packus_epi16(green, _mm256_setzero_si256());
    const __m256i red_green = _mm256_unpacklo_epi8(red_then_blue, green_then_0),
                  blue_0 = _mm256_unpackhi_epi8(red_then_blue, green_then_0);
    store(out, _mm256_unpacklo_epi16(red_green, blue_0));
    store(out + 8, _mm256_unpackhi_epi16(red_green, blue_0));
  }
};

}  // namespace foraug
