// The checksum of a pack's ranges, as zlib computes it but several times as fast.
#pragma once
#include "instruction_set.h"
#include "maths.h"
#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace foraug {

constexpr int ADLER_LANES = 32;

// Of some steps of ADLER_LANES bytes: the bytes' sum, and the sum of that sum's values after each byte.
struct AdlerSums {
  u64 bytes, running;
};

// In lanes that the compiler vectorises.
inline AdlerSums adler_sums_portable(const u8* data, u64 steps) {
  u32 sums[ADLER_LANES] = {}, sums_of_sums[ADLER_LANES] = {};
  for (u64 step = 0; step < steps; ++step, data += ADLER_LANES)
    for (int lane = 0; lane < ADLER_LANES; ++lane) sums_of_sums[lane] += sums[lane] += data[lane];
  AdlerSums total = {};
  for (u64 lane = 0; lane < ADLER_LANES; ++lane) {
    total.bytes += sums[lane];
    total.running += u64(ADLER_LANES) * sums_of_sums[lane] - lane * sums[lane];
  }
  return total;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) inline AdlerSums adler_sums_avx2(const u8* data, u64 steps) {
  const __m256i zero = _mm256_setzero_si256(), ones = _mm256_set1_epi16(1);
  const __m256i bytes_to_end = _mm256_setr_epi8(32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17,  //
                                                16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1);
  __m256i sums = zero, of_earlier_steps = zero, within_steps = zero;
  for (u64 step = 0; step < steps; ++step, data += ADLER_LANES) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(data));
    of_earlier_steps = _mm256_add_epi64(of_earlier_steps, sums);
    sums = _mm256_add_epi64(sums, _mm256_sad_epu8(bytes, zero));
    within_steps = _mm256_add_epi32(within_steps, _mm256_madd_epi16(_mm256_maddubs_epi16(bytes, bytes_to_end), ones));
  }
  AdlerSums total = {};
  for (int lane = 0; lane < 4; ++lane) {
    total.bytes += sums[lane];
    total.running += ADLER_LANES * of_earlier_steps[lane] + u32(within_steps[lane]) + (within_steps[lane] >> 32);
  }
  return total;
}

// Two steps at a time.
__attribute__((target("avx512bw,avx512vnni"))) inline AdlerSums adler_sums_avx512(const u8* data, u64 steps) {
  const __m512i zero = _mm512_setzero_si512();
  __m512i sums = zero, of_earlier_steps = zero, within_steps = zero, bytes_to_end;
  for (int byte = 0; byte < 64; ++byte) reinterpret_cast<u8*>(&bytes_to_end)[byte] = 64 - byte;
  for (u64 step = 0; step < steps; step += 2, data += 2 * ADLER_LANES) {
    const __m512i bytes = _mm512_loadu_si512(data);
    of_earlier_steps = _mm512_add_epi64(of_earlier_steps, sums);
    sums = _mm512_add_epi64(sums, _mm512_sad_epu8(bytes, zero));
    within_steps = _mm512_add_epi32(within_steps, _mm512_dpbusd_epi32(zero, bytes, bytes_to_end));
  }
  AdlerSums total = {};
  for (int lane = 0; lane < 8; ++lane) {
    total.bytes += sums[lane];
    total.running += 2 * ADLER_LANES * of_earlier_steps[lane] + u32(within_steps[lane]) + (within_steps[lane] >> 32);
  }
  return total;
}
#endif

inline u32 adler32(u32 checksum, const u8* data, u64 size, [[maybe_unused]] InstructionSet instructions) {
  constexpr u64 MODULUS = 65521, MAX_STEPS = 4096;  // after which a 32-bit lane could overflow
  auto sums_of = adler_sums_portable;
#ifdef __x86_64__
  if (instructions >= AVX2) sums_of = adler_sums_avx2;
  if (instructions >= AVX512) sums_of = adler_sums_avx512;
#endif
  u64 low = checksum & 0xffff, high = checksum >> 16;
  while (const u64 steps = lesser(size / ADLER_LANES, MAX_STEPS) / 2 * 2) {
    const AdlerSums sums = sums_of(data, steps);
    high = (high + low * steps * ADLER_LANES + sums.running) % MODULUS;
    low = (low + sums.bytes) % MODULUS;
    data += steps * ADLER_LANES;
    size -= steps * ADLER_LANES;
  }
  while (size--) high += low += *data++;
  return u32(high % MODULUS << 16 | low % MODULUS);
}

}  // namespace foraug
