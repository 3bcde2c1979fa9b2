// The operations that follow the crop, for both back ends. dali_foraug/_engine/plan/operations.py decides their sequence.
//
// docs/development.md says how to add one.
#pragma once
#include "maths.h"
#ifdef __CUDACC__
#include "gpu_words.h"
#endif

namespace foraug {

constexpr Pixel ALPHA = 0xff000000;

// ---- What the back ends must know of each kind, to put it off, apply it to a table of levels, or leave it out

// What one level of the result depends on. The first two are cases of `mapped`. The others read the pixel's neighbours
// in passes from one plane to the other, and are cases of `gathered`.
enum Reads { OWN_LEVEL, OWN_PIXEL, ONE_PASS, BLUR_PASSES };
// What it first needs to know of the whole image.
enum Measures { NO_STATISTICS, MEAN_GREY, HISTOGRAMS };
// Both of the first two leave a grey image as it is.
enum OnGrey { MAKES_GREY, IDLE_ON_GREY, KEEPS_GREY, MAY_COLOUR };
// Whether a first value of 1 leaves any image as it is.
enum AtOne { IDLE_AT_ONE, ACTS_AT_ONE };

struct Traits {
  Reads reads;
  Measures measures;
  OnGrey on_grey;
  AtOne at_one;

  // A constructor, so that a row which leaves one out does not compile.
  FORAUG_METHOD constexpr Traits(Reads reads, Measures measures, OnGrey on_grey, AtOne at_one)
      : reads(reads), measures(measures), on_grey(on_grey), at_one(at_one) {}
};

FORAUG_FN constexpr Traits traits_of(int kind) {
  const Traits rows[KINDS] = {
      {OWN_LEVEL, NO_STATISTICS, IDLE_ON_GREY, IDLE_AT_ONE},  // NOTHING
      {OWN_PIXEL, NO_STATISTICS, MAKES_GREY, ACTS_AT_ONE},    // GREYSCALE
      {OWN_LEVEL, NO_STATISTICS, KEEPS_GREY, ACTS_AT_ONE},    // SOLARISE
      {BLUR_PASSES, NO_STATISTICS, KEEPS_GREY, ACTS_AT_ONE},  // BLUR
      {OWN_LEVEL, NO_STATISTICS, KEEPS_GREY, IDLE_AT_ONE},    // BRIGHTNESS
      {OWN_LEVEL, MEAN_GREY, KEEPS_GREY, IDLE_AT_ONE},        // CONTRAST
      {OWN_PIXEL, NO_STATISTICS, IDLE_ON_GREY, IDLE_AT_ONE},  // SATURATION
      {OWN_LEVEL, NO_STATISTICS, KEEPS_GREY, ACTS_AT_ONE},    // SOLARISE_ADD
      {OWN_LEVEL, NO_STATISTICS, KEEPS_GREY, ACTS_AT_ONE},    // POSTERISE
      {OWN_LEVEL, HISTOGRAMS, KEEPS_GREY, ACTS_AT_ONE},       // AUTOCONTRAST
      {OWN_LEVEL, HISTOGRAMS, KEEPS_GREY, ACTS_AT_ONE},       // EQUALISE
      {ONE_PASS, NO_STATISTICS, KEEPS_GREY, IDLE_AT_ONE},     // SHARPNESS
      {ONE_PASS, NO_STATISTICS, MAY_COLOUR, ACTS_AT_ONE},     // AFFINE
      {OWN_LEVEL, NO_STATISTICS, MAY_COLOUR, ACTS_AT_ONE},    // ERASE
      {OWN_PIXEL, NO_STATISTICS, IDLE_ON_GREY, ACTS_AT_ONE},  // HUE
  };
  return rows[kind];
}

// The kinds that have a trait, a bit for each. A GPU would keep the rows in slow memory.
template <auto TRAIT, auto VALUE, int KIND = 0>
constexpr u32 KINDS_WITH = u32(traits_of(KIND).*TRAIT == VALUE) << KIND | KINDS_WITH<TRAIT, VALUE, KIND + 1>;
template <auto TRAIT, auto VALUE>
constexpr u32 KINDS_WITH<TRAIT, VALUE, KINDS> = 0;

FORAUG_FN constexpr bool needs_mean_grey(int kind) { return KINDS_WITH<&Traits::measures, MEAN_GREY> >> kind & 1; }
FORAUG_FN constexpr bool needs_histogram(int kind) { return KINDS_WITH<&Traits::measures, HISTOGRAMS> >> kind & 1; }
FORAUG_FN constexpr bool needs_statistics(int kind) { return needs_mean_grey(kind) || needs_histogram(kind); }
// How often it goes from one plane to the other. It is 0 for those that take each pixel alone.
FORAUG_FN constexpr int passes_of(int kind) {
  return KINDS_WITH<&Traits::reads, BLUR_PASSES> >> kind & 1 ? 2 * BOX_PASSES : KINDS_WITH<&Traits::reads, ONE_PASS> >> kind & 1;
}

// ---- Those that take each pixel alone

// What a stage has learnt from the image before it.
struct Statistics {
  int mean_grey;
  u8 lookup[3][256];
};

constexpr int GREY_PER_RED = 19595, GREY_PER_GREEN = 38470, GREY_PER_BLUE = 7471;  // times 65,536

FORAUG_FN int grey_of(Pixel pixel) {
  constexpr int HALF = 1 << 15;
#ifdef __CUDACC__
  return add_pair(add_pair(HALF, pixel, true, GREY_PER_BLUE), pixel, false, GREY_PER_RED | u32(GREY_PER_GREEN) << 16) >> 16;
#else
  return (channel(pixel, 0) * GREY_PER_RED + channel(pixel, 1) * GREY_PER_GREEN + channel(pixel, 2) * GREY_PER_BLUE + HALF) >> 16;
#endif
}

FORAUG_FN int mean_grey(u64 sum, u64 pixels) { return int((2 * sum + pixels) / (2 * pixels)); }

// Pillow's autocontrast or equalize, for one channel.
FORAUG_FN void fill_lookup(int kind, const u32* histogram, u32 pixels, u8* lookup) {
  int lowest = 0, highest = 255;
  while (lowest < 255 && !histogram[lowest]) ++lowest;
  while (highest > 0 && !histogram[highest]) --highest;
  const u32 step = (pixels - histogram[highest]) / 255;
  const double scale = 255.0 / greater(highest - lowest, 1);
  u32 below = step / 2;
  for (int level = 0; level < 256; below += histogram[level++]) {
    if (highest <= lowest || (kind == EQUALISE && !step)) lookup[level] = level;
    else if (kind == EQUALISE) lookup[level] = lesser(below / step, 255u);
    else lookup[level] = clamp(int(level * scale + -lowest * scale), 0, 255);
  }
}

FORAUG_FN int unclamped_stretch(int level, int pivot, float factor) { return int(float(pivot) + factor * float(level - pivot)); }
FORAUG_FN int stretch(int level, int pivot, float factor) { return clamp(unclamped_stretch(level, pivot, factor), 0, 255); }

template <class Change>
FORAUG_FN Pixel each_channel(Pixel pixel, Change change) {
  return pixel_of(change(channel(pixel, 0), 0), change(channel(pixel, 1), 1), change(channel(pixel, 2), 2), pixel >> 24);
}

// A GPU takes a slow path to divide 0. The addition is too small to change any other dividend of `to_hsv`.
FORAUG_FN float quotient(float dividend, float divisor) { return (dividend + 1e-12f) / divisor; }

// Pillow's hue, saturation and value, in place of red, green and blue.
FORAUG_FN Pixel to_hsv(Pixel pixel) {
  const int red = channel(pixel, 0), green = channel(pixel, 1), blue = channel(pixel, 2);
  const int value = greater(greater(red, green), blue), chroma = value - lesser(lesser(red, green), blue);
  // The hue, in sixths of a turn from red. These floats round as Pillow's do, which decides one that is just on a step.
  const int primary = red == value ? 0 : green == value ? 2 : 4;
  const int lead = red == value ? green - blue : green == value ? blue - red : red - green;
  const float to_secondary = quotient(float(chroma - absolute(lead)), float(greater(chroma, 1)));
  const float sixths = lead < 0 ? float(primary - 1) + to_secondary : float(primary + 1) - to_secondary;
  const float turns = quotient(sixths, 6.f) + (sixths < 0.f ? 1.f : 0.f);
  const float saturation = quotient(255.f * float(chroma), float(greater(value, 1)));
  return pixel_of(int(turns * 255.f), int(saturation), value, pixel >> 24);
}

// The way back, after adding `shift` to the hue. It wraps round as a byte does, as in torchvision.
FORAUG_FN Pixel from_hsv(Pixel hsv, int shift) {
  constexpr int SIXTH = 85;  // of a turn, in half steps
  const int hue = 2 * ((channel(hsv, 0) + shift) & 255);
  const float value = float(channel(hsv, 2)), slope = value * float(channel(hsv, 1)) * (1.f / (255 * SIXTH));
  // A channel has the full value within a sixth of its own hue, and falls to its lowest over the next sixth.
  auto away_from = [=](int sixths) { return absolute(hue - sixths * SIXTH); };
  auto level = [=](int away) { return int(value + 0.5f - slope * float(clamp(away - SIXTH, 0, SIXTH))); };
  return pixel_of(level(3 * SIXTH - away_from(3)), level(away_from(2)), level(away_from(4)), hsv >> 24);
}

// It keeps the alpha byte, which is the mask. `amount` is the operation's first value, and `mean` and `lookup`
// are its Statistics.
FORAUG_FN Pixel mapped(int kind, float amount, int mean, const u8* lookup, Pixel pixel) {
  const int whole = int(amount);
  auto stretched = [=](int pivot) {
    auto level = [=](int c) { return unclamped_stretch(channel(pixel, c), pivot, amount); };
    return clamped_pixel(level(0), level(1), level(2), pixel >> 24);
  };
  switch (kind) {
    case GREYSCALE: return grey_of(pixel) * 0x010101 | (pixel & ALPHA);
    case BRIGHTNESS: return stretched(0);
    case CONTRAST: return stretched(mean);
    case SATURATION: return stretched(grey_of(pixel));
    case HUE: return from_hsv(to_hsv(pixel), whole);
    case SOLARISE: return each_channel(pixel, [=](int level, int) { return level < whole ? level : 255 - level; });
    case SOLARISE_ADD:
      return each_channel(pixel, [=](int level, int) { return level < 128 ? clamp(level + whole, 0, 255) : level; });
    case POSTERISE: return pixel & (ALPHA | (0xff00 >> clamp(whole, 0, 8) & 255) * 0x010101);
    case AUTOCONTRAST:
    case EQUALISE: return each_channel(pixel, [=](int level, int c) { return lookup[256 * c + level]; });
    default: return pixel;
  }
}

// ---- Those that gather from other pixels

// Sums of up to 257 pixels, two channels to a word.
struct ChannelSums {
  u32 red_blue, green_alpha;
};

FORAUG_FN ChannelSums plus(ChannelSums sums, Pixel pixel, u32 times = 1) {
  return ChannelSums{sums.red_blue + (pixel & 0x00ff00ff) * times, sums.green_alpha + (pixel >> 8 & 0x00ff00ff) * times};
}

FORAUG_FN int sum_of(ChannelSums sums, int c) { return c == 1 ? sums.green_alpha & 0xffff : sums.red_blue >> 8 * c & 0xffff; }

// Away from Pillow's SMOOTH filter. For a pixel that is not on the image's edge.
FORAUG_FN Pixel sharpened(const Pixel* in, int width, float factor) {
  ChannelSums sums = plus(ChannelSums{}, *in, 4);
  for (int row = -1; row <= 1; ++row)
    for (int column = -1; column <= 1; ++column) sums = plus(sums, in[row * width + column]);
  auto thirteenth = [](int sum) { return (sum + 6) * 5042 >> 16; };
  return each_channel(*in, [=](int level, int c) { return stretch(level, thirteenth(sum_of(sums, c)), factor); });
}

// One box pass at `place` in a line of `size` pixels that lie `step` apart.
FORAUG_FN Pixel boxed(const Pixel* line, int step, int place, int size, const Box& box) {
  auto at_offset = [=](int offset) { return line[clamp(place + offset, 0, size - 1) * step]; };
  const ChannelSums ends = plus(plus(ChannelSums{}, at_offset(-box.radius - 1)), at_offset(box.radius + 1));
  ChannelSums inner = {};
  for (int offset = -box.radius; offset <= box.radius; ++offset) inner = plus(inner, at_offset(offset));
  return each_channel(
      0, [=](int, int c) { return level_of(sum_of(inner, c) * box.weight + sum_of(ends, c) * box.end_weight); });
}

// An affine step finds its source to 1/256 of a pixel, and weighs 4×4 pixels with 10 bits along each axis.
constexpr int PHASE_BITS = 8, PHASES = 1 << PHASE_BITS, AFFINE_BITS = 10;

struct alignas(8) AffineWeights {
  short before, own, next, after;
};

// Pillow's filters for transforms. Its bicubic one is sharper there than in a resize.
FORAUG_FN AffineWeights affine_weights(int phase, bool bilinear) {
  auto scaled = [](int cubic) { return (cubic + (1 << 13)) >> (3 * PHASE_BITS - AFFINE_BITS); };
  const int rest = PHASES - phase;
  const int before = bilinear ? 0 : -scaled(phase * rest * rest), after = bilinear ? 0 : -scaled(phase * phase * rest);
  const int next = (phase << (AFFINE_BITS - PHASE_BITS)) - after;
  return AffineWeights{short(before), short((1 << AFFINE_BITS) - before - next - after), short(next), short(after)};
}

// Where an output pixel comes from along one axis, from the first pixel's centre and in phases. It is -PHASES if that
// lies outside the image. `row` is that axis's row of the matrix, which is Pillow's: x first.
FORAUG_FN int affine_source(const float* row, int y, int x, int size) {
  const float source = row[0] * (float(x) + 0.5f) + (row[1] * (float(y) + 0.5f) + row[2]);
  const int place = int(clamp(source, 0.f, float(size)) * PHASES + 0.5f) - PHASES / 2;
  return source >= 0.f && source < float(size) ? place : -PHASES;
}

// As in Pillow, the result is rounded down.
FORAUG_FN Pixel interpolated(const Operation& affine, const Pixel* in, int height, int width, int source_y, int source_x) {
  if (source_y == -PHASES || source_x == -PHASES) return Pixel(affine.word) & ~ALPHA;
  const AffineWeights down = affine_weights(source_y & (PHASES - 1), affine.option);
  const AffineWeights across = affine_weights(source_x & (PHASES - 1), affine.option);
  int sums[4] = {};
  auto add_row = [&](int offset, int weight) {
    const Pixel* row = in + clamp((source_y >> PHASE_BITS) + offset, 0, height - 1) * width;
    auto tap = [=](int column) { return row[clamp((source_x >> PHASE_BITS) + column, 0, width - 1)]; };
    const Pixel before = tap(-1), own = tap(0), next = tap(1), after = tap(2);
    for (int c = 0; c < 4; ++c)
      sums[c] += weight * (channel(before, c) * across.before + channel(own, c) * across.own + channel(next, c) * across.next +
                           channel(after, c) * across.after);
  };
  add_row(-1, down.before), add_row(0, down.own), add_row(1, down.next), add_row(2, down.after);
  auto level = [](int sum) { return clamp(sum >> 2 * AFFINE_BITS, 0, 255); };
  return pixel_of(level(sums[0]), level(sums[1]), level(sums[2]), level(sums[3]));
}

// The alpha byte, which is the mask, survives all but the blur. The plan never puts that before an affine step.
FORAUG_FN Pixel gathered(const Stage& stage, int pass, const Pixel* in, int height, int width, int y, int x) {
  const Operation& operation = stage.operation;
  switch (operation.kind) {
    case BLUR:
      return pass < BOX_PASSES ? boxed(in + y * width, 1, x, width, stage.box) : boxed(in + x, width, y, height, stage.box);
    case AFFINE:
      return interpolated(operation, in, height, width, affine_source(operation.values + 3, y, x, height),
                          affine_source(operation.values, y, x, width));
    case SHARPNESS:
      if (y > 0 && y < height - 1 && x > 0 && x < width - 1) return sharpened(in + y * width + x, width, operation.values[0]);
  }
  return in[y * width + x];
}

// ---- Erasing, which replaces finished values

// Output.noise holds, for each channel, the finished values of this many quantiles of the normal distribution.
constexpr int NOISE_LEVELS = 4095;
enum { ERASE_CONSTANT, ERASE_ONE_COLOUR, ERASE_EACH_PIXEL };

FORAUG_FN bool erases(const Operation& erase, int y, int x) {
  return u32(y - int(erase.values[0])) < u32(int(erase.values[2])) && u32(x - int(erase.values[1])) < u32(int(erase.values[3]));
}

// 16 bits for each channel, by the generator of dali_foraug/_engine/plan/draws.py with the pixel as its counter.
FORAUG_FN u64 noise_bits(const Operation& erase, int pixel) {
  if (erase.option == ERASE_CONSTANT) return 0x800080008000;  // the median, 0
  u64 bits = erase.word + (erase.option == ERASE_EACH_PIXEL ? u64(pixel) + 1 : 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

FORAUG_FN int noise_index(u64 bits, int c) { return c * NOISE_LEVELS + int((bits >> 16 * c & 0xffff) * NOISE_LEVELS >> 16); }

}  // namespace foraug
