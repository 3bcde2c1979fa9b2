// A GPU's instructions for the bytes of a word, each with a stand-in for the tests that run the kernels on the host.
#pragma once
#include "maths.h"

namespace foraug {

#ifdef __CUDACC__
// Each of the selector's four digits picks a byte: 0 to 3 of `low`, and 4 to 7 of `high`.
FORAUG_FN u32 permute(u32 low, u32 high, u32 selector) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

// Adds two bytes of a word, its low or its high ones, each times 16 bits of `weights`.
// This and `add_four` are PTX, since NVRTC 12.1 cannot resolve __dp2a_lo or __dp4a. `volatile` saves instructions.
FORAUG_FN u32 add_pair(u32 sum, u32 bytes, bool high, u32 weights) {
  if (high) asm volatile("dp2a.hi.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(bytes), "r"(sum));
  else asm volatile("dp2a.lo.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(bytes), "r"(sum));
  return sum;
}

FORAUG_FN int add_signed_pair(int sum, u32 bytes, bool high, u32 weights) {
  if (high) asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  else asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}

// Adds all four, each times a byte of `weights`.
FORAUG_FN int add_four(int sum, u32 bytes, u32 weights) {
  asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(bytes), "r"(weights), "r"(sum));
  return sum;
}

// The 32 bits from `offset` % 32 on, counted from the top of `first`.
FORAUG_FN u32 bits_from(u32 first, u32 second, u32 offset) { return __funnelshift_l(second, first, offset); }
#else
FORAUG_FN u32 permute(u32 low, u32 high, u32 selector) {
  auto pick = [=](int digit) { return u8((u64(high) << 32 | low) >> 8 * (selector >> 4 * digit & 7)); };
  return pixel_of(pick(0), pick(1), pick(2), pick(3));
}

FORAUG_FN u32 add_pair(u32 sum, u32 bytes, bool high, u32 weights) {
  return sum + channel(bytes, 2 * high) * u16(weights) + channel(bytes, 2 * high + 1) * (weights >> 16);
}

FORAUG_FN int add_signed_pair(int sum, u32 bytes, bool high, u32 weights) {
  return sum + channel(bytes, 2 * high) * short(weights) + channel(bytes, 2 * high + 1) * short(weights >> 16);
}

FORAUG_FN int add_four(int sum, u32 bytes, u32 weights) {
  for (int i = 0; i < 4; ++i) sum += channel(bytes, i) * channel(weights, i);
  return sum;
}

FORAUG_FN u32 bits_from(u32 first, u32 second, u32 offset) { return u32((u64(first) << 32 | second) << offset % 32 >> 32); }
#endif

// Adds two Pixels' channels to their sums, each Pixel times 16 bits of `weights`.
FORAUG_FN void add_two_pixels(int (&sums)[4], Pixel first, Pixel second, u32 weights) {
  const u32 red_green = permute(first, second, 0x5140), blue_alpha = permute(first, second, 0x7362);
  for (int c = 0; c < 4; ++c) sums[c] = add_signed_pair(sums[c], c < 2 ? red_green : blue_alpha, c % 2, weights);
}

FORAUG_FN Pixel pixel_of_sums(const int (&sums)[4], int shift) {
  return clamped_pixel(sums[0] >> shift, sums[1] >> shift, sums[2] >> shift, sums[3] >> shift);
}

// Byte `index` of each of four words.
FORAUG_FN u32 bytes_at(int index, u32 first, u32 second, u32 third, u32 fourth) {
  return permute(permute(first, second, 0x40 + 0x11 * index), permute(third, fourth, 0x40 + 0x11 * index), 0x5410);
}

// What one instruction can load or store: four words, which mostly are four Pixels.
struct alignas(16) Quad {
  u32 at[4];
};

// Stores four values, or only `room` of them. That takes one instruction where the address allows.
template <class Element>
FORAUG_FN void store_four(Element* out, const Element (&values)[4], int room) {
  struct alignas(4 * sizeof(Element)) Four {
    Element at[4];
  };
  if (room >= 4 && reinterpret_cast<u64>(out) % sizeof(Four) == 0)
    *reinterpret_cast<Four*>(out) = Four{{values[0], values[1], values[2], values[3]}};
  else
    for (int k = 0; k < 4; ++k)
      if (k < room) out[k] = values[k];
}

// Four Pixels become a word for each channel, and back.
FORAUG_FN Quad transposed(const Quad& quad) {
  const u32 low01 = permute(quad.at[0], quad.at[1], 0x5140), low23 = permute(quad.at[2], quad.at[3], 0x5140);
  const u32 high01 = permute(quad.at[0], quad.at[1], 0x7362), high23 = permute(quad.at[2], quad.at[3], 0x7362);
  return Quad{{permute(low01, low23, 0x5410), permute(low01, low23, 0x7632), permute(high01, high23, 0x5410),
               permute(high01, high23, 0x7632)}};
}

}  // namespace foraug
