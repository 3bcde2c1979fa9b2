// The CPU back end with AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "render.h"

// Every processor with AVX2 has the others. Mixing needs FMA, and the rest make reading bits cheaper.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,bmi,bmi2,movbe"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,bmi,bmi2,movbe")
#endif

#define SIMD(intrinsic) _mm256_##intrinsic

namespace foraug {
namespace {

typedef __m256i Vector;

inline Vector load(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
inline void store(void* to, Vector value) { _mm256_storeu_si256(static_cast<Vector*>(to), value); }
inline __m128i load_lane(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
inline Vector in_each_lane(__m128i lane) { return _mm256_broadcastsi128_si256(lane); }

// `address(lane)` says where each lane comes from or goes. The lanes are stored in their order.
template <class Address>
Vector load_lanes(Address address) {
  return _mm256_set_m128i(load_lane(address(1)), load_lane(address(0)));
}
template <class Address>
void store_lanes(Address address, Vector value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(address(0)), _mm256_castsi256_si128(value));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(address(1)), _mm256_extracti128_si256(value, 1));
}

inline __m128i sum_of_lanes(Vector ints) {
  return _mm_add_epi32(_mm256_castsi256_si128(ints), _mm256_extracti128_si256(ints, 1));
}

// Each lane's first eight bytes go to one row, and its last eight to the other.
inline void store_even_and_odd_eights(Vector value, u8* even, u8* odd) {
  store_lanes([=](int lane) { return lane ? odd : even; }, _mm256_permute4x64_epi64(value, 0xd8));
}

// The bytes at these places, within half a vector of `from`. As levels, the places and the results have 16 bits.
inline Vector pick_bytes(const u8* from, Vector places) { return _mm256_shuffle_epi8(in_each_lane(load_lane(from)), places); }
inline Vector pick_levels(const u8* from, Vector places) { return pick_bytes(from, places | _mm256_set1_epi16(-256)); }

// A quarter of a vector of bytes, each four times over.
inline Vector four_times(const u8* from) {
  const Vector bytes = _mm256_broadcastq_epi64(_mm_loadu_si64(from));
  return _mm256_shuffle_epi8(bytes, _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi8(1)));
}

inline u64 places_of_255(Vector bytes) { return u32(_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)))); }

// Adds two products of 16-bit numbers to each sum.
inline Vector add_products(Vector sums, Vector a, Vector b) { return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)); }

}  // namespace
}  // namespace foraug

#include "blocks_simd.h"
#include "renderer.h"
#include "rows_simd.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

void foraug::render_avx2(const Job& job, const Stage* stages, const Encoded& encoded, const u32* masks, u8* scratch,
                         const Output& output) {
  render<SimdRows, SimdBlocks>(job, stages, encoded, masks, scratch, output);
}

void foraug::decode_avx2(const Encoded& encoded, u8* pixels, i64 row_stride) {
  decode_window<SimdBlocks>(encoded, pixels, row_stride);
}

void foraug::pass_over_pair_avx2(const BatchPass& pass, int sample) { pass_over_pair(pass, sample); }
#endif
