// How the CUDA kernels blur. A thread walks along one line, four levels at a step, and each box pass hands its levels to
// the next in registers. REACH is how far a pass can see, which must be more than the box's radius.
#pragma once
#include "gpu_words.h"

namespace foraug {

// A box's weights for each two neighbouring taps. They have 16 bits, so that a sum's third byte is its level.
template <int REACH>
struct BoxWeights {
  u32 pairs[2 * REACH + 2];

  FORAUG_METHOD explicit BoxWeights(const Box box) {
    auto weight_at = [=](int offset) -> u32 {
      const int distance = greater(offset, -offset);
      const int weight = distance <= box.radius ? box.weight : distance == box.radius + 1 ? box.end_weight : 0;
      return lesser(weight << (16 - WEIGHT_BITS), 0xffff);  // 0xffff is near enough to one to change no level
    };
    for (int offset = -REACH - 1; offset <= REACH; ++offset)
      pairs[offset + REACH + 1] = weight_at(offset) | weight_at(offset + 1) << 16;
  }
};

// One pass over one channel. It gives each word of its result DELAY steps after it took that word of the line.
template <int REACH>
struct BoxPass {
  static constexpr int DELAY = (REACH + 3) / 4, NEWEST = 2 * DELAY;
  u32 words[NEWEST + 1] = {};

  // `start` is the place of the word's first level. Beyond its ends, a line of `size` repeats its first and last level.
  template <bool NEAR_END>
  FORAUG_METHOD u32 step(u32 word, int start, int size, const BoxWeights<REACH>& weights) {
    if (NEAR_END) {
      const int inside = size - start;
      const u32 selector = inside > 3 ? 0x7654 : inside == 3 ? 0x6654 : inside == 2 ? 0x5554 : inside == 1 ? 0x4444 : 0x3333;
      word = permute(words[NEWEST], word, selector);
    }
    for (int i = 0; i < NEWEST; ++i) words[i] = NEAR_END ? permute(words[i + 1], word, start ? 0x3210 : 0x4444) : words[i + 1];
    words[NEWEST] = word;
    u32 sums[4];
#pragma unroll
    for (int level = 0; level < 4; ++level) {
      const int centre = 4 * DELAY + level;
      sums[level] = 1 << 15;
#pragma unroll
      for (int tap = (centre - REACH) / 2 * 2; tap <= centre + REACH; tap += 2)
        sums[level] = add_pair(sums[level], words[tap / 4], tap % 4, weights.pairs[tap - centre + REACH + 1]);
    }
    return bytes_at(2, sums[0], sums[1], sums[2], sums[3]);
  }
};

template <int REACH, int CHANNELS>
struct BoxPasses {
  static constexpr int LAG = 4 * BoxPass<REACH>::DELAY;  // of one pass, in levels
  BoxPass<REACH> passes[CHANNELS][BOX_PASSES];

  template <bool NEAR_END>
  FORAUG_METHOD u32 step(u32 word, int start, int size, const BoxWeights<REACH>& weights, int c = 0) {
#pragma unroll
    for (int pass = 0; pass < BOX_PASSES; ++pass)
      word = passes[c][pass].template step<NEAR_END>(word, start - pass * LAG, size, weights);
    return word;
  }

  template <bool NEAR_END>
  FORAUG_METHOD Quad step(const Quad& pixels, int start, int size, const BoxWeights<REACH>& weights) {
    Quad channels = transposed(pixels);
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) channels.at[c] = step<NEAR_END>(channels.at[c], start, size, weights, c);
    return transposed(channels);
  }
};

// load(start) gives four places of the line, as a word for one channel or a Quad for three. store(start, ...) takes them.
template <int REACH, int CHANNELS, class Load, class Store>
FORAUG_FN void blur_line(const BoxWeights<REACH>& weights, int size, Load load, Store store) {
  BoxPasses<REACH, CHANNELS> passes;
  constexpr int LAG = BOX_PASSES * BoxPasses<REACH, CHANNELS>::LAG;
  auto coming = load(0);
#pragma unroll 1
  for (int start = 0; start < size + LAG; start += 4) {
    auto four = coming;
    if (start + 4 < size) coming = load(start + 4);  // a step early, so that it has time to arrive
    if (start >= LAG && start + 4 <= size) four = passes.template step<false>(four, start, size, weights);
    else four = passes.template step<true>(four, start, size, weights);
    if (start >= LAG) store(start - LAG, four);
  }
}

// For a box of any radius: one pass over the `part`th of `parts` stretches of a line of alpha, by a running sum.
FORAUG_FN void box_pass(const u8* in, u8* out, int step, int size, const Box box, int part, int parts) {
  constexpr int AHEAD = 4;
  const int length = (size + parts - 1) / parts, begin = part * length, end = lesser(begin + length, size);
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
