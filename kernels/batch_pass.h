// The one pass over a finished batch, for both back ends. It normalises and erases what the user's transform gave, and mixes.
//
// A line is a row of one plane, or a row of pixels with `channels_last`. A caller takes every STEP-th place along it,
// from its `lane` on. Each step gives it the same places, so a GPU needs no barrier between them.
#pragma once
#include "elements.h"
#include "operations.h"

namespace foraug {

template <class Type, int CHANNELS, int STEP>
class PairOfLines {
  typedef typename Type::Stored Stored;

 public:
  FORAUG_METHOD PairOfLines(const BatchPass& pass, int line, int lane)
      : pass(pass), line(line), lane(lane), y(line % pass.height), plane(line / pass.height) {}

  // A sample's partner is the one as far from the batch's end. The middle one of an odd batch has none.
  FORAUG_METHOD void finish(int sample) const {
    const int partner = pass.count - 1 - sample;
    if (pass.transformed)
      for (int each = sample; each <= partner; each += greater(partner - sample, 1)) {
        normalise(pass.transformed + start_of(each), values_of(each));
        for (int i = 0; i < pass.operations_each; ++i) erase(pass.operations[each * pass.operations_each + i], values_of(each));
      }
    if (sample == partner || y < pass.top || y >= pass.bottom) return;
    const float weight = pass.weight;
    auto swapped = [](Stored, Stored other) { return other; };
    auto blended = [=](Stored own, Stored other) {
      return Type::rounded(between(Type::widened(own), Type::widened(other), weight));
    };
    if (pass.swaps) mix(values_of(sample), values_of(partner), swapped);
    else mix(values_of(sample), values_of(partner), blended);
  }

 private:
  const BatchPass& pass;
  const int line, lane, y, plane;

  FORAUG_METHOD i64 start_of(int sample) const { return (i64(sample) * 3 * pass.height + line * CHANNELS) * pass.width; }
  FORAUG_METHOD Stored* values_of(int sample) const { return static_cast<Stored*>(pass.images) + start_of(sample); }
  // A GPU would keep an array with a varying index in slow memory.
  FORAUG_METHOD static float of_channel(const float (&values)[3], int c) { return c ? c == 1 ? values[1] : values[2] : values[0]; }

  FORAUG_METHOD void normalise(const float* __restrict in, Stored* __restrict out) const {
    float mean[CHANNELS], std[CHANNELS];
    for (int c = 0; c < CHANNELS; ++c) mean[c] = of_channel(pass.mean, plane + c), std[c] = of_channel(pass.std, plane + c);
    for (i64 x = lane, width = pass.width; x < width; x += STEP)
      for (int c = 0; c < CHANNELS; ++c) {
        const float level = in[CHANNELS * x + c];
        out[CHANNELS * x + c] = Type::rounded(sizeof(Stored) == 1 ? level * 255.f : (level - mean[c]) / std[c]);
      }
  }

  FORAUG_METHOD void erase(const Operation& operation, Stored* out) const {
    const int left = int(operation.values[1]), right = lesser(left + int(operation.values[3]), pass.width);
    if (operation.kind != ERASE || !erases(operation, y, left)) return;
    for (int x = first_from(left); x < right; x += STEP) {
      const u64 bits = noise_bits(operation, y * pass.width + x);
      for (int c = 0; c < CHANNELS; ++c)
        out[CHANNELS * x + c] = static_cast<const Stored*>(pass.noise)[noise_index(bits, plane + c)];
    }
  }

  template <class Mixed>
  FORAUG_METHOD void mix(Stored* __restrict first, Stored* __restrict second, Mixed mixed) const {
    constexpr int EACH = STEP == 1 ? 1 : CHANNELS;  // a lone lane need not keep to places, and a flat loop is vectorised
    for (i64 i = CHANNELS * first_from(pass.left), end = CHANNELS * pass.right; i < end; i += EACH * STEP)
      for (int c = 0; c < EACH; ++c) {
        const Stored one = first[i + c], other = second[i + c];
        first[i + c] = mixed(one, other), second[i + c] = mixed(other, one);
      }
  }

  FORAUG_METHOD int first_from(int x) const { return x + ((lane - x) & (STEP - 1)); }
};

template <class Type, int STEP>
FORAUG_FN void pass_over_lines_of(const BatchPass& pass, int sample, int line, int line_step, int lane) {
  if (pass.channels_last)
    for (; line < pass.height; line += line_step) PairOfLines<Type, 3, STEP>(pass, line, lane).finish(sample);
  else
    for (; line < 3 * pass.height; line += line_step) PairOfLines<Type, 1, STEP>(pass, line, lane).finish(sample);
}

// Every `line_step`-th line from `line` on, of a sample in the batch's first half and of its partner.
template <int STEP>
FORAUG_FN void pass_over_lines(const BatchPass& pass, int sample, int line, int line_step, int lane) {
  switch (pass.type) {
    case FLOAT32: return pass_over_lines_of<Float32, STEP>(pass, sample, line, line_step, lane);
    case FLOAT16: return pass_over_lines_of<Float16, STEP>(pass, sample, line, line_step, lane);
    case BFLOAT16: return pass_over_lines_of<BFloat16, STEP>(pass, sample, line, line_step, lane);
    default: return pass_over_lines_of<UInt8, STEP>(pass, sample, line, line_step, lane);
  }
}

}  // namespace foraug
