// The types that a batch can have, with conversions that round to nearest and to even, as torch's do.
// They have no branches, so that the CPU's loops are vectorised.
#pragma once
#include "maths.h"
#ifndef __CUDACC__
#include <math.h>
#endif

namespace foraug {

union FloatBits {
  float value;
  u32 bits;
};

FORAUG_FN u32 bits_of(float value) { return FloatBits{value}.bits; }

FORAUG_FN float float_of(u32 bits) {
  FloatBits both;
  both.bits = bits;
  return both.value;
}

constexpr u32 SIGN_BIT = 0x80000000, INFINITE_BITS = 0x7f800000;

// Drops the lowest `count` bits.
FORAUG_FN u32 shift_to_nearest(u32 bits, int count) { return (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count; }

struct Float32 {
  typedef float Stored;
  FORAUG_METHOD static float widened(float value) { return value; }
  FORAUG_METHOD static float rounded(float value) { return value; }
};

struct Float16 {
  typedef u16 Stored;
  static constexpr u32 REBIAS = (127 - 15) << 23, LEAST_NORMAL = 0x400, INFINITE = 0x7c00, NOT_A_NUMBER = 0x7e00;

  FORAUG_METHOD static float widened(u16 half) {
    const u32 size = half & 0x7fff, normal = (size << 13) + (size < INFINITE ? REBIAS : 2 * REBIAS);
    return float_of((size < LEAST_NORMAL ? bits_of(float(int(size)) * 0x1p-24f) : normal) | u32(half >> 15) << 31);
  }

  FORAUG_METHOD static u16 rounded(float value) {
    const u32 size = bits_of(value) & ~SIGN_BIT, normal = lesser(shift_to_nearest(size - REBIAS, 13), +INFINITE);
    const u32 subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);  // floats from 0.5 on lie 2^-24 apart
    const u32 half = size > INFINITE_BITS ? NOT_A_NUMBER : size < REBIAS + (LEAST_NORMAL << 13) ? subnormal : normal;
    return u16(half | bits_of(value) >> 31 << 15);
  }
};

struct BFloat16 {
  typedef u16 Stored;
  FORAUG_METHOD static float widened(u16 upper) { return float_of(u32(upper) << 16); }
  FORAUG_METHOD static u16 rounded(float value) { return u16(value == value ? shift_to_nearest(bits_of(value), 16) : 0x7fc0); }
};

struct UInt8 {
  typedef u8 Stored;
  FORAUG_METHOD static float widened(u8 level) { return level; }
  // Floats from 2^23 on lie 1 apart.
  FORAUG_METHOD static u8 rounded(float value) { return u8(bits_of(lesser(greater(value, 0.f), 255.f) + 0x1p23f)); }
};

// torch's lerp, which starts from the nearer end and rounds once. GCC would not vectorise a plain choice of end.
FORAUG_FN float between(float start, float end, float weight) {
  const u32 from_end = -u32(weight >= 0.5f);
  return fmaf(weight - float(from_end & 1), end - start, float_of((bits_of(start) & ~from_end) | (bits_of(end) & from_end)));
}

}  // namespace foraug
