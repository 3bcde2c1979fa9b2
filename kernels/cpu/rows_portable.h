// The CPU back end's inner loops in plain C++. rows_simd.h gives the same bytes.
#pragma once
#include "render.h"

namespace foraug {
namespace {

constexpr int MAX_BOX_RADIUS = 63;  // at bind.cpp's largest sigma

// A horizontal filter: `count` outputs, each with a span and `taps` weights.
struct Columns {
  const Span* spans;
  const short* weights;
  int count, taps;
  int longest = 0, longest_step = 0;  // of the spans, and from one's start to the next

  Columns(const Filter& filter, u8* scratch, int count)
      : spans(at<Span>(scratch, filter.spans)), weights(at<short>(scratch, filter.weights)), count(count), taps(filter.taps) {
    for (int x = 0; x < count; ++x) longest = greater(longest, spans[x].length);
    for (int x = 1; x < count; ++x) longest_step = greater(longest_step, std::abs(spans[x].start - spans[x - 1].start));
  }

  const short* weights_of(i64 output) const { return weights + output * taps; }
};

// Divides two 16-bit lanes by 255, rounding to nearest.
inline u32 lanes_over_255(u32 lanes) {
  lanes += 0x00800080;
  return (lanes + (lanes >> 8 & 0x00ff00ff)) >> 8 & 0x00ff00ff;
}

inline Pixel blend(Pixel under, Pixel over, u32 weight) {
  const u32 red_blue = (under & 0x00ff00ff) * (255 - weight) + (over & 0x00ff00ff) * weight;
  const u32 green = channel(under, 1) * (255 - weight) + channel(over, 1) * weight;
  return lanes_over_255(red_blue) | lanes_over_255(green) << 8 | weight << 24;  // the alpha byte becomes the mask output
}

template <class Change>
void change_each(Pixel* pixels, int count, Change change) {
  for (int i = 0; i < count; ++i) pixels[i] = change(pixels[i]);
}

struct PortableRows {
  // Each kind gets a loop of its own, which the compiler can vectorise.
  template <int KIND>
  static void map(float amount, const Statistics& statistics, Pixel* __restrict pixels, int count) {
    const int mean = statistics.mean_grey;
    change_each(pixels, count, [&](Pixel pixel) { return mapped(KIND, amount, mean, statistics.lookup[0], pixel); });
  }

  static u32 sum_of_greys(const Pixel* pixels, int count) {
    u32 sum = 0;
    for (int x = 0; x < count; ++x) sum += grey_of(pixels[x]);
    return sum;
  }

  static void unpremultiply_all(Pixel* pixels, int count) {
    change_each(pixels, count, [](Pixel pixel) { return unpremultiply(pixel); });
  }

  // Packed RGB to Pixels with an alpha of 0.
  static void widen(const u8* __restrict rgb, Pixel* __restrict out, int count) {
    for (int x = 0; x < count; ++x) out[x] = pixel_of(rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2], 0);
  }

  static void narrow(const Pixel* __restrict in, u8* __restrict rgb, int count) {
    for (i64 x = 0; x < count; ++x)
      for (int c = 0; c < 3; ++c) rgb[3 * x + c] = channel(in[x], c);
  }

  // With no `under` it blends on black, which premultiplies. `out` may be either input.
  static void blend_row(const Pixel* under, const Pixel* over, const u8* alpha, bool feathered, Pixel* out, int count) {
    for (int x = 0; x < count; ++x) out[x] = blend(under ? under[x] : 0, over[x], paste_weight(alpha[x], feathered));
  }

  // out[i] is the weighted sum of row(tap)[i]. `weights` is padded with a 0 to an even length.
  template <class Row>
  static void weigh_rows(Row row, const short* weights, int taps, u8* __restrict out, int bytes) {
    constexpr int CHUNK = 512;
    for (int start = 0; start < bytes; start += CHUNK) {
      const int count = lesser(CHUNK, bytes - start);
      int sums[CHUNK] = {};
      for (int tap = 0; tap < taps; ++tap) {
        const u8* in = row(tap) + start;
        for (int i = 0; i < count; ++i) sums[i] += short(in[i]) * weights[tap];
      }
      for (int i = 0; i < count; ++i) out[start + i] = level_of(sums[i]);
    }
  }

  // `weigh_rows` for one pass of a blur, whose rows 0 and 2 × radius + 2 are the box's ends.
  template <class Row>
  static void weigh_box(Row row, const Box& box, u8* out, int bytes) {
    const int taps = 2 * box.radius + 3;
    short weights[2 * MAX_BOX_RADIUS + 3];
    for (int tap = 0; tap < taps; ++tap) weights[tap] = tap == 0 || tap == taps - 1 ? box.end_weight : box.weight;
    weigh_rows(row, weights, taps, out, bytes);
  }

  // One channel of the output, as what `levels` makes of each level.
  template <class Element>
  static void write_plane(const Pixel* __restrict image, int c, const Element* __restrict levels, Element* __restrict out,
                          int count) {
    for (int i = 0; i < count; ++i) out[i] = levels[channel(image[i], c)];
  }

  // All three, pixel by pixel.
  template <class Element>
  static void write_pixels(const Pixel* __restrict image, const Element* __restrict levels, Element* __restrict out, int count) {
    for (i64 i = 0; i < count; ++i)
      for (int c = 0; c < 3; ++c) out[3 * i + c] = levels[256 * c + channel(image[i], c)];
  }

  static void transform(const Operation& affine, const Pixel* in, Pixel* out, int height, int width) {
    const Stage stage = {affine};
    for (int y = 0; y < height; ++y)
      for (int x = 0; x < width; ++x) out[y * width + x] = gathered(stage, 0, in, height, width, y, x);
  }

  // Resizes rows that lie `stride` Pixels apart into consecutive ones.
  static void resize_rows(const Pixel* in, i64 stride, int rows, const Columns columns, Pixel* out) {
    for (int row = 0; row < rows; ++row)
      for (int x = 0; x < columns.count; ++x) {
        const u8* levels = reinterpret_cast<const u8*>(in + row * stride + columns.spans[x].start);
        int sums[4] = {};
        for (int tap = 0; tap < columns.spans[x].length; ++tap)
          for (int c = 0; c < 4; ++c) sums[c] += levels[4 * tap + c] * columns.weights_of(x)[tap];
        *out++ = pixel_of(level_of(sums[0]), level_of(sums[1]), level_of(sums[2]), level_of(sums[3]));
      }
  }
};

}  // namespace
}  // namespace foraug
