// The CPU back end with AVX-512, as Ice Lake and Zen 4 have it. avx2.cpp says what each of these functions does.
#ifdef __x86_64__
// GCC 12 takes the undefined vectors in its own intrinsics for mistakes.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "render.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni,fma,bmi,bmi2,movbe"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni,fma,bmi,bmi2,movbe")
#endif

#define SIMD(intrinsic) _mm512_##intrinsic

namespace foraug {
namespace {

typedef __m512i Vector;

constexpr __mmask64 LOW_BYTES = 0x5555555555555555;  // of 16-bit numbers

inline Vector load(const void* from) { return _mm512_loadu_si512(from); }
inline void store(void* to, Vector value) { _mm512_storeu_si512(to, value); }
inline __m128i load_lane(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
inline Vector load_half(const void* from) {
  return _mm512_castsi256_si512(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}
inline Vector in_each_lane(__m128i lane) { return _mm512_broadcast_i32x4(lane); }

template <class Address>
Vector load_lanes(Address address) {
  Vector value = in_each_lane(load_lane(address(0)));
  for (int lane = 1; lane < 4; ++lane) value = _mm512_mask_broadcast_i32x4(value, 15 << 4 * lane, load_lane(address(lane)));
  return value;
}
template <class Address>
void store_lanes(Address address, Vector value) {
  const __m128i lanes[] = {_mm512_castsi512_si128(value), _mm512_extracti32x4_epi32(value, 1),
                           _mm512_extracti32x4_epi32(value, 2), _mm512_extracti32x4_epi32(value, 3)};
  for (int lane = 0; lane < 4; ++lane) _mm_storeu_si128(reinterpret_cast<__m128i*>(address(lane)), lanes[lane]);
}

inline __m128i sum_of_lanes(Vector ints) {
  const __m256i halves = _mm256_add_epi32(_mm512_castsi512_si256(ints), _mm512_extracti64x4_epi64(ints, 1));
  return _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

inline void store_even_and_odd_eights(Vector value, u8* even, u8* odd) {
  value = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), value);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(even), _mm512_castsi512_si256(value));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(odd), _mm512_extracti64x4_epi64(value, 1));
}

inline Vector pick_bytes(const u8* from, Vector places) { return _mm512_permutexvar_epi8(places, load_half(from)); }
inline Vector pick_levels(const u8* from, Vector places) {
  return _mm512_maskz_permutexvar_epi8(LOW_BYTES, places, load_half(from));
}

inline Vector four_times(const u8* from) {
  const Vector places = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return _mm512_shuffle_epi8(in_each_lane(load_lane(from)), _mm512_mullo_epi32(places, _mm512_set1_epi8(1)));
}

inline u64 places_of_255(Vector bytes) { return _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(-1)); }

inline Vector add_products(Vector sums, Vector a, Vector b) { return _mm512_dpwssd_epi32(sums, a, b); }

}  // namespace
}  // namespace foraug

#include "blocks_simd.h"
#include "renderer.h"
#include "rows_avx512.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

void foraug::render_avx512(const Job& job, const Stage* stages, const Encoded& encoded, const u32* masks, u8* scratch,
                           const Output& output) {
  render<Avx512Rows, SimdBlocks>(job, stages, encoded, masks, scratch, output);
}

void foraug::decode_avx512(const Encoded& encoded, u8* pixels, i64 row_stride) {
  decode_window<SimdBlocks>(encoded, pixels, row_stride);
}

void foraug::pass_over_pair_avx512(const BatchPass& pass, int sample) { pass_over_pair(pass, sample); }
#endif
