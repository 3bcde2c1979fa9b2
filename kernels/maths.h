// The per-pixel maths that both back ends share. It rounds where Pillow does, and alike on CPU and GPU.
#pragma once
#include "table.h"

#ifdef __CUDACC__
#define FORAUG_FN static __device__ __forceinline__
#define FORAUG_METHOD __device__ __forceinline__
#else
#define FORAUG_FN static inline
#define FORAUG_METHOD inline
#endif

namespace foraug {

// Weights are 16-bit so that SIMD can multiply them in pairs.
constexpr int WEIGHT_BITS = 14, WEIGHT_ONE = 1 << WEIGHT_BITS, WEIGHT_HALF = WEIGHT_ONE / 2;
constexpr int BOX_PASSES = 3;

template <class T> FORAUG_FN T lesser(T a, T b) { return a < b ? a : b; }
template <class T> FORAUG_FN T greater(T a, T b) { return a > b ? a : b; }
FORAUG_FN int absolute(int value) { return value < 0 ? -value : value; }
template <class T> FORAUG_FN T clamp(T value, T low, T high) { return lesser(greater(value, low), high); }
template <class T> FORAUG_FN T* at(u8* scratch, i64 offset) { return reinterpret_cast<T*>(scratch + offset); }

#ifdef __CUDACC__
FORAUG_FN int channel(Pixel pixel, int index) { return __byte_perm(pixel, 0, 0x4440 + index); }
#else
FORAUG_FN int channel(Pixel pixel, int index) { return pixel >> 8 * index & 255; }
#endif
FORAUG_FN Pixel pixel_of(u32 red, u32 green, u32 blue, u32 alpha) { return red | green << 8 | blue << 16 | alpha << 24; }
FORAUG_FN int level_of(int weighted_sum) { return clamp((weighted_sum + WEIGHT_HALF) >> WEIGHT_BITS, 0, 255); }
FORAUG_FN bool has_object(const Sample& sample) { return sample.object[Y].count > 0; }

FORAUG_FN Pixel clamped_pixel(int red, int green, int blue, int alpha) {
#if __CUDA_ARCH__ >= 720  // a V100 has no cvt.pack, and clamps as the CPU does
  Pixel pixel;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(pixel) : "r"(alpha), "r"(blue));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(pixel) : "r"(green), "r"(red));
  return pixel;
#else
  return pixel_of(clamp(red, 0, 255), clamp(green, 0, 255), clamp(blue, 0, 255), clamp(alpha, 0, 255));
#endif
}

// ---- Resizing

FORAUG_FN float bicubic(float x) {
  x = greater(x, -x);
  float inner = (1.5f * x - 2.5f) * x * x + 1.f;
  float outer = ((-0.5f * x + 2.5f) * x - 4.f) * x + 2.f;
  return x < 1.f ? inner : x < 2.f ? outer : 0.f;
}

FORAUG_FN float triangle(float x) { return greater(1.f - greater(x, -x), 0.f); }

// The taps of one output: its span, and the place of the first on the filter's curve and the step to the next.
struct Footprint {
  Span span;
  float first, step;
};

// Whatever the axis says, the span stays inside the window.
FORAUG_FN Footprint footprint_of(const Axis& axis, const Filter& filter, int index) {
  const i64 source = axis.source_size, resized = axis.resized_size, longer = greater(source, resized);
  i64 position = axis.first + index;
  position = greater(position, -position);
  position = greater(lesser(position, 2 * (resized - 1) - position), 0LL);

  // In units of 1 / (2 × resized), so that the plan finds the very same taps.
  const i64 centre = (2 * position + 1) * source, support = source == resized ? resized : (axis.bilinear ? 2 : 4) * longer;
  const i64 window_end = axis.window_start + axis.window_size;
  const i64 begin = clamp<i64>((centre - support + resized) / (2 * resized), axis.window_start, window_end - 1);
  const i64 end = clamp((centre + support + resized) / (2 * resized), begin + 1, lesser(window_end, begin + filter.taps));
  return Footprint{{int(begin - axis.window_start), int(end - begin)},
                   float((2 * begin + 1) * resized - centre) / float(2 * longer), float(resized) / float(longer)};
}

FORAUG_FN float curve_at(bool bilinear, float x) { return bilinear ? triangle(x) : bicubic(x); }

// What the weights up to some tap add up to. Rounding this running sum makes all add up to one, however many there are.
FORAUG_FN float weight_scale(float total) { return float(WEIGHT_ONE) / greater(total, 0.25f); }
FORAUG_FN int weight_due(float running, float scale) { return int(running * scale + (WEIGHT_ONE + 0.5f)) - WEIGHT_ONE; }

// Fills the span and the weights of one output.
FORAUG_FN void fill_filter_row(const Axis& axis, const Filter& filter, u8* scratch, int index) {
  const Footprint taps = footprint_of(axis, filter, index);
  const int length = taps.span.length;
  at<Span>(scratch, filter.spans)[index] = taps.span;
  const bool bilinear = axis.bilinear;
  float total = 0.f, running = 0.f;
  for (int tap = 0; tap < length; ++tap) total += curve_at(bilinear, taps.first + tap * taps.step);
  const float scale = weight_scale(total);
  short* weights = at<short>(scratch, filter.weights) + i64(index) * filter.taps;
  for (int tap = 0, given = 0; tap < length; ++tap) {
    running += curve_at(bilinear, taps.first + tap * taps.step);
    weights[tap] = short(weight_due(running, scale) - given);
    given = weight_due(running, scale);
  }
  for (int tap = length; tap < filter.taps; ++tap) weights[tap] = 0;
}

// ---- Masks (dali_foraug/pack/masks.py has the encoding)

struct Runs {
  const u32* words;
  int count;
};

// A row's runs, inside the mask and never empty even where the mask is corrupt.
FORAUG_FN Runs runs_of_row(const Sample& sample, const u32* masks, int window_row) {
  const u32* positions = masks + sample.mask_start;
  const int header = sample.object[Y].source_size + 1, row = sample.object[Y].window_start + window_row;
  const u32 total = sample.mask_words - header;
  const u32 begin = lesser(positions[row], total - 1), end = clamp(positions[row + 1], begin + 1, total);
  Runs runs = {positions + header + begin, int(end - begin)};
  return runs;
}

// ---- Compositing

// The slight excess makes truncation equal to integer division for every level and alpha.
constexpr float UNPREMULTIPLIED_MOST = 255.001f;

// Undoes a blend on black by the pixel's own alpha.
FORAUG_FN Pixel unpremultiply(Pixel pixel) {
  const int alpha = pixel >> 24;
  const float scale = UNPREMULTIPLIED_MOST / float(alpha ? alpha : 255);
  return pixel_of(lesser(int(channel(pixel, 0) * scale), 255), lesser(int(channel(pixel, 1) * scale), 255),
                  lesser(int(channel(pixel, 2) * scale), 255), alpha);
}

// Pillow premultiplies only where the size changes.
FORAUG_FN bool is_resized(const Axis* axes) {
  return axes[Y].source_size != axes[Y].resized_size || axes[X].source_size != axes[X].resized_size;
}

// Moves the blurred edge inside the object.
FORAUG_FN u32 paste_weight(int alpha, bool feathered) { return greater(alpha - (255 - alpha) * int(feathered), 0); }

}  // namespace foraug
