// blocks_portable.h for the Vector that is defined before this file.
#pragma once
#include "blocks_portable.h"
#include "simd.h"

namespace foraug {
namespace {

struct SimdBlocks {
  static constexpr int GROUP = LANES;  // each lane has a block of its own

  // It may write up to a vector past what it copies.
  static u8* copy_until_255(const u8*& in, const u8* end, u8* out) {
    for (; end - in >= VECTOR_BYTES; in += VECTOR_BYTES, out += VECTOR_BYTES) {
      const Vector bytes = load(in);
      store(out, bytes);
      if (const u64 found = places_of_255(bytes)) {
        in += __builtin_ctzll(found);
        return out + __builtin_ctzll(found);
      }
    }
    return PortableBlocks::copy_until_255(in, end, out);
  }

  static void inverse_dct(short* blocks, const short* quantisers, u8* out, i64 stride) {
    // By the rows' half and then by the pair of columns, with a row in each 32 bits.
    Vector column_pairs[2][4], lines[8];
    for (int half = 0; half < 2; ++half) {
      Vector row_pairs[4];
      for (int i = 0; i < 4; ++i) {
        const int slot = 16 * i + 8 * half;
        row_pairs[i] = SIMD(mullo_epi16)(load(blocks + slot * GROUP), in_each_lane(load_lane(quantisers + slot)));
        store(blocks + slot * GROUP, Vector{});
      }
      transform<COLUMN_SHIFT, COLUMN_BIAS>(row_pairs, lines);
      for (int top = 0; top < 8; top += 4) {
        const Floats upper = Floats(SIMD(packs_epi32)(lines[top], lines[top + 1]));
        const Floats lower = Floats(SIMD(packs_epi32)(lines[top + 2], lines[top + 3]));
        column_pairs[top / 4][2 * half] = Vector(SIMD(shuffle_ps)(upper, lower, 0x88));
        column_pairs[top / 4][2 * half + 1] = Vector(SIMD(shuffle_ps)(upper, lower, 0xdd));
      }
    }
    for (int half = 0; half < 2; ++half, out += 4 * stride) {
      transform<ROW_SHIFT, ROW_BIAS>(column_pairs[half], lines);
      const Vector left = four_columns(lines), right = four_columns(lines + 4);
      store_even_and_odd_eights(SIMD(unpacklo_epi32)(left, right), out, out + stride);
      store_even_and_odd_eights(SIMD(unpackhi_epi32)(left, right), out + 2 * stride, out + 3 * stride);
    }
  }

  // Writes up to 31 Pixels past `width`, and reads up to 32 bytes around the planes' rows.
  static void convert_row(const PlaneRow& row, Pixel* out, int width) {
    if (row.wide && !row.smooths) return PortableBlocks::convert_row(row, out, width);
    const u8 *luma = row.luma + row.first, *blue = row.near_blue + row.first;
    if (row.wide) {
      convert_smoothed(row, out, width);
      // At the image's edges the loop saw past the chroma.
      if (row.first == 0) out[0] = pixel_at(row, 0);
      if ((row.first + width - 1) / 2 == row.last_chroma) out[width - 1] = pixel_at(row, width - 1);
    } else if (row.coloured) {
      const u8* red = blue + row.to_red;
      for (int x = 0; x < width; x += STEP)
        store_colours(widened(luma + x), widened(blue + x) - 128, widened(red + x) - 128, out + x);
    } else {
      for (int x = 0; x < width; x += STEP) store_pixels(widened(luma + x), widened(luma + x), widened(luma + x), out + x);
    }
  }

 private:
  static constexpr int STEP = VECTOR_BYTES / sizeof(short);

  static Words dot(Vector pairs, int first, int second) { return Words(SIMD(madd_epi16)(pairs, pairs_of(first, second))); }

  template <int SHIFT, u32 BIAS>
  static FORAUG_INLINE void transform(const Vector* pairs, Vector* lines) {
#define FORAUG_EMIT(i, sums) lines[i] = Vector(Ints(sums) >> SHIFT)
    FORAUG_IDCT_PASS(dot, FORAUG_EMIT, pairs[0], pairs[1], pairs[2], pairs[3], BIAS)
#undef FORAUG_EMIT
  }

  // Four bytes for each of four rows.
  static Vector four_columns(const Vector* columns) {
    return transposed_bytes(to_bytes(columns[0], columns[1], columns[2], columns[3]));
  }

  // A step's pixels sit in this order, from which `store_pixels` needs no shuffle across lanes.
  static FORAUG_INLINE Shorts columns() {
    Shorts order = {};
#pragma GCC unroll 32
    for (int i = 0; i < STEP; ++i) order[i] = i / 8 * 4 + i % 4 + i / 4 % 2 * (STEP / 2);
    return order;
  }

  static FORAUG_INLINE Shorts widened(const u8* levels) { return Shorts(pick_levels(levels, Vector(columns()))); }

  static void convert_smoothed(const PlaneRow& row, Pixel* out, int width) {
    // For each pixel, the places of its own chroma sample and of the neighbour, in a load that starts one sample early.
    const Shorts x = columns() + short(row.first % 2), odd = x & 1, half = x >> 1;
    const Vector places = Vector((half + 1) | (half + 2 * odd) << 8);
    const Shorts bias = short(row.even_bias - 128 * 16) + odd * short(row.odd_bias - row.even_bias);
    const u8 *luma = row.luma + row.first, *near = row.near_blue + row.first / 2 - 1, *far = row.far_blue + row.first / 2 - 1;
    const i64 to_red = row.to_red;
    for (int x = 0; x < width; x += STEP, near += STEP / 2, far += STEP / 2)
      store_colours(widened(luma + x), smoothed(near, far, places, bias), smoothed(near + to_red, far + to_red, places, bias),
                    out + x);
  }

  static Shorts smoothed(const u8* near, const u8* far, Vector places, Shorts bias) {
    const Shorts of_near = Shorts(SIMD(maddubs_epi16)(pick_bytes(near, places), SIMD(set1_epi16)(9 | 3 << 8)));
    const Shorts of_far = Shorts(SIMD(maddubs_epi16)(pick_bytes(far, places), SIMD(set1_epi16)(3 | 1 << 8)));
    return (of_near + bias + of_far) >> 4;
  }

  static Vector green_share(Vector blue_and_red) {
    return Vector(Ints(add_products(SIMD(set1_epi32)(32768), blue_and_red, pairs_of(GREEN_PER_BLUE, 65536 + GREEN_PER_RED))) >> 16);
  }

  // `pixel_at`'s factors, split into a whole number and a fraction that 16 bits hold. These round as those do.
  static FORAUG_INLINE void store_colours(Shorts luma, Shorts blue, Shorts red, Pixel* out) {
    const Shorts green = Shorts(SIMD(packs_epi32)(green_share(SIMD(unpacklo_epi16)(Vector(blue), Vector(red))),
                                                  green_share(SIMD(unpackhi_epi16)(Vector(blue), Vector(red)))));
    store_pixels(luma + red + times_fraction(red, 13173), luma - red + green,
                 luma + blue + blue + times_fraction(blue, -7471), out);
  }

  static void store_pixels(Shorts red, Shorts green, Shorts blue, Pixel* out) {
    const Vector red_then_blue = to_bytes(red, blue), green_then_0 = to_bytes(green, Shorts{});
    const Vector red_green = SIMD(unpacklo_epi8)(red_then_blue, green_then_0);
    const Vector blue_0 = SIMD(unpackhi_epi8)(red_then_blue, green_then_0);
    store(out, SIMD(unpacklo_epi16)(red_green, blue_0));
    store(out + STEP / 2, SIMD(unpackhi_epi16)(red_green, blue_0));
  }
};

}  // namespace
}  // namespace foraug
