// Fills a resize's filters on the CPU.
#pragma once
#include "render.h"

namespace foraug {
namespace {

// What `fill_filter_row` gives, for several outputs side by side, which the compiler can vectorise.
template <bool BILINEAR>
void fill_filter(const Axis axis, const Filter filter, u8* scratch) {
  constexpr int OUTPUTS = 16, MAX_TAPS = 32;
  if (axis.count < OUTPUTS || filter.taps > MAX_TAPS) {
    for (int i = 0; i < axis.count; ++i) fill_filter_row(axis, filter, scratch, i);
    return;
  }
  for (int next = 0; next < axis.count; next += OUTPUTS) {
    const int start = lesser(next, axis.count - OUTPUTS);
    float firsts[OUTPUTS], step = 0.f, running[MAX_TAPS + 1][OUTPUTS];
    int lengths[OUTPUTS];
    for (int i = 0; i < OUTPUTS; ++i) {
      const Footprint taps = footprint_of(axis, filter, start + i);
      at<Span>(scratch, filter.spans)[start + i] = taps.span;
      firsts[i] = taps.first, step = taps.step, lengths[i] = taps.span.length, running[0][i] = 0.f;
    }
    for (int tap = 0; tap < filter.taps; ++tap)
#pragma GCC unroll 1
      for (int i = 0; i < OUTPUTS; ++i) {
        const float weight = curve_at(BILINEAR, firsts[i] + tap * step);
        running[tap + 1][i] = running[tap][i] + (tap < lengths[i] ? weight : 0.f);
      }
    for (int tap = 0; tap < filter.taps; tap += 4) {
      short fours[OUTPUTS][4];
#pragma GCC unroll 1
      for (int i = 0; i < OUTPUTS; ++i) {
        const float scale = weight_scale(running[filter.taps][i]);
        for (int k = 0; k < 4; ++k)
          fours[i][k] = short(weight_due(running[tap + k + 1][i], scale) - weight_due(running[tap + k][i], scale));
      }
      for (int i = 0; i < OUTPUTS; ++i)
        std::memcpy(at<short>(scratch, filter.weights) + i64(start + i) * filter.taps + tap, fours[i], sizeof fours[i]);
    }
  }
}

}  // namespace
}  // namespace foraug
