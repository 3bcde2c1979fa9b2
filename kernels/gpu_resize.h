// How the CUDA kernels resize: four lines at once, which share their taps. The lines are rows or columns.
#pragma once
#include "gpu_words.h"

namespace foraug {

// Pairs of 16-bit weights. Every output has at least four, so those come in one load.
struct alignas(8) FourWeights {
  u32 first_pair, second_pair;
};

struct Taps {
  Span span;
  FourWeights first_four;
  const u32* pairs;
};

FORAUG_FN Taps taps_at(const Filter& filter, u8* scratch, int index) {
  const u32* pairs = at<u32>(scratch, filter.weights) + index * (filter.taps >> 1);
  return Taps{at<Span>(scratch, filter.spans)[index], *reinterpret_cast<const FourWeights*>(pairs), pairs};
}

// One output of each line, from Quads that lie `step` apart. It reads up to three of no weight past the span.
FORAUG_FN Quad resample(const Quad* lines, int step, const Taps& taps) {
  int sums[4][4];
  for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = WEIGHT_HALF;
  const Quad* in = lines + taps.span.start * step;
  auto add_two_taps = [&](u32 weights) {
    const Quad first = in[0], second = in[step];
    in += 2 * step;
    for (int line = 0; line < 4; ++line) add_two_pixels(sums[line], first.at[line], second.at[line], weights);
  };
  add_two_taps(taps.first_four.first_pair);
  add_two_taps(taps.first_four.second_pair);
#pragma unroll 1
  for (int pair = 2; 2 * pair < taps.span.length; ++pair) add_two_taps(taps.pairs[pair]);
  Quad out;
  for (int line = 0; line < 4; ++line) out.at[line] = pixel_of_sums(sums[line], WEIGHT_BITS);
  return out;
}

}  // namespace foraug
