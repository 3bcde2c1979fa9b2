// The commonest steps on single pixels, for the Vector that is defined before this file. They give what `mapped`,
// `grey_of` and `unpremultiply` give, in half the instructions that a compiler makes of those.
#pragma once
#include "rows_portable.h"
#include "simd.h"

namespace foraug {
namespace {

struct SimdColours : PortableRows {
  template <int KIND>
  static void map(float amount, const Statistics& statistics, Pixel* pixels, int count) {
    auto stretched = [=](Vector vector, Floats pivot) {
      return with_levels(vector, [=](Floats level) { return pivot + amount * (level - pivot); });
    };
    const Floats mean = Floats{} + float(statistics.mean_grey);
    const Vector lowest_inverted = SIMD(set1_epi8)(char(clamp(int(amount), 0, 255)));
    auto changed = [=](Vector vector) {
      switch (KIND) {
        case GREYSCALE: return Vector(SIMD(shuffle_epi8)(grey_sums(vector), picking(2, 2, 2, NONE))) | (vector & alphas());
        case SOLARISE: return vector ^ (~Vector(Bytes(vector) < Bytes(lowest_inverted)) & ~alphas());
        case BRIGHTNESS: return with_levels(vector, [=](Floats level) { return amount * level; });
        case CONTRAST: return stretched(vector, mean);
        default: return stretched(vector, floats_of(Words(grey_sums(vector)) >> 16));
      }
    };
    const bool is_here = KIND == GREYSCALE || KIND == BRIGHTNESS || KIND == CONTRAST || KIND == SATURATION ||
                         (KIND == SOLARISE && amount < 256.f);
    const int done = is_here ? change_whole_vectors(pixels, count, changed) : 0;
    PortableRows::map<KIND>(amount, statistics, pixels + done, count - done);
  }

  static u32 sum_of_greys(const Pixel* pixels, int count) {
    Words sums = {};
    int done = 0;
    for (; done + VECTOR_PIXELS <= count; done += VECTOR_PIXELS) sums += Words(grey_sums(load(pixels + done))) >> 16;
    u32 sum = PortableRows::sum_of_greys(pixels + done, count - done);
    for (int i = 0; i < VECTOR_PIXELS; ++i) sum += sums[i];
    return sum;
  }

  // Only an object's edge changes. Listing the vectors that hold some of it avoids a branch that often fails.
  static void unpremultiply_all(Pixel* pixels, int count) {
    constexpr int CHUNK = 256;
    int done = 0;
    while (done + VECTOR_PIXELS <= count) {
      int edges[CHUNK], found = 0;
      for (int i = 0; i < CHUNK && done + VECTOR_PIXELS <= count; ++i, done += VECTOR_PIXELS) {
        const Vector vector = load(pixels + done);
        edges[found] = done;
        found += places_of_255(Vector(Ints(vector) >> 24 != Ints(vector) >> 31)) != 0;
      }
      for (int i = 0; i < found; ++i) {
        const Vector vector = load(pixels + edges[i]);
        const Words alpha = Words(vector) >> 24;
        const Floats scale = UNPREMULTIPLIED_MOST / floats_of(alpha == 0 ? Words{} + 255 : alpha);
        store(pixels + edges[i], with_levels(vector, [=](Floats level) { return level * scale; }));
      }
    }
    PortableRows::unpremultiply_all(pixels + done, count - done);
  }

 private:
  static constexpr char NONE = -128;

  // The shuffle that makes each pixel of these of its own bytes.
  static FORAUG_INLINE Vector picking(u8 first, u8 second, u8 third, u8 fourth) {
    return in_each_lane(_mm_add_epi8(_mm_set1_epi32(pixel_of(first, second, third, fourth)),
                                     _mm_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c)));
  }

  static Vector alphas() { return SIMD(set1_epi32)(ALPHA); }
  static Floats floats_of(Words levels) { return __builtin_convertvector(Ints(levels), Floats); }

  // Green's weight does not fit 16 signed bits, so it is taken in two halves.
  static Vector grey_sums(Vector pixels) {
    const Vector red_blue = pixels & SIMD(set1_epi32)(0x00ff00ff), greens = SIMD(shuffle_epi8)(pixels, picking(1, NONE, 1, NONE));
    return add_products(add_products(SIMD(set1_epi32)(1 << 15), red_blue, pairs_of(GREY_PER_RED, GREY_PER_BLUE)), greens,
                        pairs_of(GREY_PER_GREEN / 2, GREY_PER_GREEN / 2));
  }

  // Truncates and clamps what `change` makes of each level, and keeps the alpha.
  template <class Change>
  static FORAUG_INLINE Vector with_levels(Vector pixels, Change change) {
    auto changed = [=](int c) {
      return SIMD(cvttps_epi32)(change(floats_of(Words(SIMD(shuffle_epi8)(pixels, picking(c, NONE, NONE, NONE))))));
    };
    return transposed_bytes(to_bytes(changed(0), changed(1), changed(2), Vector(Words(pixels) >> 24)));
  }

  // Returns how many pixels those were.
  template <class Change>
  static FORAUG_INLINE int change_whole_vectors(Pixel* pixels, int count, Change change) {
    int done = 0;
    for (; done + VECTOR_PIXELS <= count; done += VECTOR_PIXELS) store(pixels + done, change(load(pixels + done)));
    return done;
  }
};

}  // namespace
}  // namespace foraug
