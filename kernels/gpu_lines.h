// How the CUDA kernels resize and blur one line of pixels, which is a row or a column.
#pragma once
#include "maths.h"

namespace foraug {

#ifdef __CUDACC__
// Adds two taps at once: `weights` holds a pair of 16-bit weights.
FORAUG_FN void add_two(int* sums, Pixel first, Pixel second, u32 weights) {
  const u32 red_green = __byte_perm(first, second, 0x5140), blue_alpha = __byte_perm(first, second, 0x7362);
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sums[0]) : "r"(weights), "r"(red_green));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sums[1]) : "r"(weights), "r"(red_green));
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sums[2]) : "r"(weights), "r"(blue_alpha));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sums[3]) : "r"(weights), "r"(blue_alpha));
}
#else
FORAUG_FN void add_two(int* sums, Pixel first, Pixel second, u32 weights) {
  for (int c = 0; c < 4; ++c) sums[c] += channel(first, c) * short(weights) + channel(second, c) * short(weights >> 16);
}
#endif

struct alignas(8) FourWeights {
  u32 first_pair, second_pair;
};

struct Taps {
  Span span;
  const FourWeights* weights;
};

FORAUG_FN Taps taps_at(const Filter& filter, u8* scratch, int index) {
  Taps taps = {at<Span>(scratch, filter.spans)[index], at<FourWeights>(scratch, filter.weights) + index * (filter.taps / 4)};
  return taps;
}

// One output, from a line whose pixels lie `step` apart. It reads up to three pixels of no weight past the span.
FORAUG_FN Pixel resample(const Pixel* line, int step, const Taps& taps) {
  int sums[4] = {};
  const Pixel* in = line + taps.span.start * step;
  const FourWeights* weights = taps.weights;
#pragma unroll 1
  for (int left = taps.span.length; left > 0; left -= 4, in += 4 * step) {
    const FourWeights four = *weights++;
    add_two(sums, in[0], in[step], four.first_pair);
    add_two(sums, in[2 * step], in[3 * step], four.second_pair);
  }
  return pixel_of(level_of(sums[0]), level_of(sums[1]), level_of(sums[2]), level_of(sums[3]));
}

// One box pass over the `part`th of `parts` stretches of a line of alpha, by a running sum.
FORAUG_FN void box_pass(const u8* in, u8* out, int step, int size, const Box box, int part, int parts) {
  constexpr int AHEAD = 4;
  const int length = (size + parts - 1) / parts | 1;  // odd, so that the lanes of a warp meet in no memory bank
  const int begin = part * length, end = lesser(begin + length, size);
  if (begin >= end) return;
  int sum = 0;
#pragma unroll 1
  for (int i = begin - box.radius; i <= begin + box.radius; ++i) sum += in[clamp(i, 0, size - 1) * step];
  u8 before = in[greater(begin - box.radius - 1, 0) * step];
#pragma unroll 1
  for (int i = begin; i < end; i += AHEAD) {
    // Loads first: behind a store they would each wait for memory in turn.
    u8 entering[AHEAD], leaving[AHEAD];
    for (int k = 0; k < AHEAD; ++k) {
      entering[k] = in[lesser(i + k + box.radius + 1, size - 1) * step];
      leaving[k] = in[clamp(i + k - box.radius, 0, size - 1) * step];
    }
    for (int k = 0; k < AHEAD; ++k) {
      if (i + k < end)
        out[(i + k) * step] = (sum * box.weight + (before + entering[k]) * box.end_weight + WEIGHT_HALF) >> WEIGHT_BITS;
      sum += entering[k] - leaving[k];
      before = leaving[k];
    }
  }
}

}  // namespace foraug
