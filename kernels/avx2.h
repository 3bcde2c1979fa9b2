// What the AVX2 loops share.
#pragma once
#include <immintrin.h>

// Every processor with AVX2 has the other two, which make reading bits cheaper.
#define FORAUG_AVX2 __attribute__((target("avx2,bmi2,movbe")))

namespace foraug {

FORAUG_AVX2 inline __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
FORAUG_AVX2 inline void store(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

// Two 16-bit numbers, repeated.
FORAUG_AVX2 inline __m256i pairs_of(int first, int second) {
  return _mm256_set1_epi32(int(unsigned(second) << 16 | (first & 0xffff)));
}

}  // namespace foraug
