// What the hand-vectorised loops share. They are written once, in 16-byte lanes, for any width of Vector.
// avx2.cpp and avx512.cpp define that, SIMD(intrinsic), and the few steps that cross lanes.
#pragma once
#include "render.h"

#define FORAUG_INLINE __attribute__((always_inline)) inline

namespace foraug {
namespace {

constexpr int VECTOR_BYTES = sizeof(Vector), LANES = VECTOR_BYTES / 16, VECTOR_PIXELS = VECTOR_BYTES / sizeof(Pixel);

// Views of a Vector that take C's operators.
typedef u8 Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef short Shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef int Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef u32 Words __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

// Two 16-bit numbers, repeated.
inline Vector pairs_of(int first, int second) { return SIMD(set1_epi32)(int(unsigned(second) << 16 | (first & 0xffff))); }

// The fraction is in 32,768ths, and the result is rounded.
inline Shorts times_fraction(Shorts values, int fraction) {
  return Shorts(SIMD(mulhrs_epi16)(Vector(values), SIMD(set1_epi16)(fraction)));
}

// These clamp to levels, and join their arguments lane by lane.
inline Vector to_bytes(Shorts a, Shorts b) { return SIMD(packus_epi16)(Vector(a), Vector(b)); }
inline Vector to_bytes(Vector a, Vector b, Vector c, Vector d) {
  return SIMD(packus_epi16)(SIMD(packs_epi32)(a, b), SIMD(packs_epi32)(c, d));
}

// Each lane's 16 bytes, as a square of four by four.
inline Vector transposed_bytes(Vector bytes) {
  return SIMD(shuffle_epi8)(bytes, in_each_lane(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)));
}

inline Vector levels_of(const Vector (&sums)[4]) {
  return to_bytes(Vector(Ints(sums[0]) >> WEIGHT_BITS), Vector(Ints(sums[1]) >> WEIGHT_BITS),
                  Vector(Ints(sums[2]) >> WEIGHT_BITS), Vector(Ints(sums[3]) >> WEIGHT_BITS));
}

}  // namespace
}  // namespace foraug
