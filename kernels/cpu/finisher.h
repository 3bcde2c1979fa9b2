// Takes one cropped image through its operations and into the output, on the CPU.
#pragma once
#include "render.h"

namespace foraug {
namespace {

inline void copy_alpha(const Pixel* __restrict pixels, u8* __restrict alpha, int count) {
  for (int i = 0; i < count; ++i) alpha[i] = pixels[i] >> 24;
}

template <int BYTES, int STEP>
void blur_row_end(const Box& box, const u8* in, u8* out, int columns) {
  for (int c = 0; c < lesser(BYTES, 3); ++c) {
    auto level = [&](int x) -> int { return in[clamp(x, 0, columns - 1) * STEP + c]; };
    int sum = (box.radius + 1) * level(0);
    for (int x = 1; x <= box.radius; ++x) sum += level(x);
    for (int x = 0; x <= lesser(box.radius, columns - 1); ++x) {
      const int entering = level(x + box.radius + 1);
      out[x * STEP + c] = level_of(sum * box.weight + (level(0) + entering) * box.end_weight);
      sum += entering - level(0);
    }
  }
}

// Three box passes along each axis, back and forth between two planes of BYTES a pixel, ending in the first.
template <class Rows, int BYTES>
void blur(const Box& box, u8* in, u8* out, int rows, int columns) {
  const int reach = box.radius + 1;
  const i64 stride = i64(columns) * BYTES;
  for (int pass = 0; pass < BOX_PASSES; ++pass, std::swap(in, out)) {
    // As one long row; the columns that see past their row's ends are then done again.
    const i64 inner = rows * stride - 2 * reach * BYTES;
    if (inner > 0) Rows::weigh_box([=](int tap) { return in + tap * BYTES; }, box, out + reach * BYTES, inner);
    for (int y = 0; y < rows; ++y) {
      blur_row_end<BYTES, BYTES>(box, in + y * stride, out + y * stride, columns);
      blur_row_end<BYTES, -BYTES>(box, in + (y + 1) * stride - BYTES, out + (y + 1) * stride - BYTES, columns);
    }
  }
  for (int pass = 0; pass < BOX_PASSES; ++pass, std::swap(in, out))
    for (int y = 0; y < rows; ++y)
      Rows::weigh_box([=](int tap) { return in + clamp(y + tap - reach, 0, rows - 1) * stride; }, box, out + y * stride,
                      stride);
}

template <class Rows>
class Finisher {
 public:
  Finisher(const Job& job, const Stage* all_stages, u8* scratch, const Output& output)
      : job(job), stages(all_stages + job.first_stage), output(output), height(job.sample.background[Y].count),
        width(job.sample.background[X].count), pixels(height * width), image(at<Pixel>(scratch, job.image[0])),
        spare(at<Pixel>(scratch, job.image[1])) {}

  void finish() {
    write_mask();
    // After the last stage that reads more than a level, the others need only change the ramp of all levels.
    // Packed bytes are written fastest with no table, so for those every stage changes the image.
    const bool packs_bytes = output.channels_last && output.element_size == 1 && keeps_levels();
    int last_reader = packs_bytes ? job.stages : -1;
    for (int i = 0; i < job.stages; ++i) {
      const Traits traits = traits_of(stages[i].operation.kind);
      if (traits.reads != OWN_LEVEL || traits.measures != NO_STATISTICS) last_reader = greater(last_reader, i);
    }
    for (int level = 0; level < 256; ++level) ramp[level] = level * 0x010101;
    for (int i = 0; i < job.stages; ++i) {
      const Operation& operation = stages[i].operation;
      if (passes_of(operation.kind)) gather(stages[i]);
      else if (operation.kind == HUE) shift_hue(int(operation.values[0]));
      else if (i < last_reader || traits_of(operation.kind).reads == OWN_PIXEL) map(operation, image, pixels);
      else map(operation, ramp, 256);
    }
    if (packs_bytes) Rows::narrow(image, start_of_output<u8>(), pixels), erase<u8>();
    else if (output.element_size == 4) write<u32>();
    else if (output.element_size == 2) write<u16>();
    else write<u8>();
  }

 private:
  const Job& job;
  const Stage* const stages;
  const Output& output;
  const int height, width, pixels;
  Pixel *image, *spare;
  Pixel ramp[256];

  bool keeps_levels() const {
    const u8* levels = static_cast<const u8*>(output.levels);
    return std::all_of(levels, levels + 3 * 256, [=](const u8& level) { return level == u8(&level - levels); });
  }

  template <class Element>
  Element* start_of_output() const { return static_cast<Element*>(output.images) + 3 * job.first_pixel; }

  void write_mask() {
    if (output.masks) copy_alpha(image, output.masks + job.first_pixel, pixels);
    if (output.boxes) write_box(output.masks + job.first_pixel, output.boxes + 4 * job.index);
  }

  // While the mask is in the cache. Most rows widen the box by nothing, which shows without a search.
  void write_box(const u8* mask, float* box) const {
    auto any_of = [](const u8* levels, int count) {
      u8 any = 0;
      for (int i = 0; i < count; ++i) any |= levels[i];
      return any;
    };
    int left = width, top = height, right = 0, bottom = 0;
    for (int y = 0; y < height; ++y, mask += width) {
      if (!any_of(mask, width)) continue;
      top = lesser(top, y), bottom = y + 1;
      if (any_of(mask, left))
        for (left = 0; !mask[left];) ++left;
      if (any_of(mask + right, width - right))
        for (right = width; !mask[right - 1];) --right;
    }
    box[0] = bottom ? left : 0, box[1] = bottom ? top : 0, box[2] = right, box[3] = bottom;
  }

  Statistics statistics_for(int kind) const {
    Statistics statistics = {};
    if (needs_histogram(kind)) {
      u32 histograms[3][256] = {};
      for (int i = 0; i < pixels; ++i)
        for (int c = 0; c < 3; ++c) ++histograms[c][channel(image[i], c)];
      for (int c = 0; c < 3; ++c) fill_lookup(kind, histograms[c], pixels, statistics.lookup[c]);
    } else if (needs_mean_grey(kind)) {
      u64 sum = 0;
      for (int y = 0; y < height; ++y) sum += Rows::sum_of_greys(image + y * width, width);
      statistics.mean_grey = mean_grey(sum, pixels);
    }
    return statistics;
  }

  template <int KIND = 0>
  void map(const Operation& operation, Pixel* changed, int count) {
    if constexpr (KIND < KINDS) {
      if (operation.kind != KIND || passes_of(KIND)) return map<KIND + 1>(operation, changed, count);
      Rows::template map<KIND>(operation.values[0], statistics_for(KIND), changed, count);
    }
  }

  // What `mapped` gives. Two short loops take 40% less time than one, whose steps would all wait for each other.
  void shift_hue(int shift) {
    change_each(image, pixels, [](Pixel pixel) { return to_hsv(pixel); });
    change_each(image, pixels, [=](Pixel hsv) { return from_hsv(hsv, shift); });
  }

  // What `gathered` gives, in faster loops.
  void gather(const Stage& stage) {
    const Operation operation = stage.operation;
    if (operation.kind == BLUR)
      return blur<Rows, 4>(stage.box, reinterpret_cast<u8*>(image), reinterpret_cast<u8*>(spare), height, width);
    if (operation.kind == AFFINE) Rows::transform(operation, image, spare, height, width);
    else
      for (int y = 0; y < height; ++y) {
        const bool inner_row = operation.kind == SHARPNESS && y > 0 && y < height - 1;
        if (inner_row) sharpen_row(image + y * width, spare + y * width, width, operation.values[0]);
        for (int x = 0; x < width; x += inner_row ? greater(width - 1, 1) : 1)
          spare[y * width + x] = gathered(stage, 0, image, height, width, y, x);
      }
    std::swap(image, spare);
    if (operation.kind == AFFINE) write_mask();
  }

  static void sharpen_row(const Pixel* __restrict in, Pixel* __restrict out, int width, float factor) {
    for (int x = 1; x < width - 1; ++x) out[x] = sharpened(in + x, width, factor);
  }

  template <class Element>
  void write() {
    Element levels[3 * 256];
    for (int c = 0; c < 3; ++c)
      for (int level = 0; level < 256; ++level)
        levels[256 * c + level] = static_cast<const Element*>(output.levels)[256 * c + channel(ramp[level], c)];
    Element* out = start_of_output<Element>();
    if (output.channels_last) Rows::write_pixels(image, levels, out, pixels);
    else
      for (i64 c = 0; c < 3; ++c) Rows::write_plane(image, c, levels + 256 * c, out + c * pixels, pixels);
    erase<Element>();
  }

  template <class Element>
  void erase() {
    Element* out = start_of_output<Element>();
    const i64 pixel_step = output.channels_last ? 3 : 1, channel_step = output.channels_last ? 1 : pixels;
    for (int i = job.stages; i < job.stages + job.erasures; ++i) {
      const Operation erase = stages[i].operation;
      const int top = erase.values[0], left = erase.values[1], bottom = top + int(erase.values[2]),
                right = left + int(erase.values[3]);
      for (int y = top; y < bottom; ++y)
        for (int pixel = y * width + left; pixel < y * width + right; ++pixel) {
          const u64 bits = noise_bits(erase, pixel);
          for (int c = 0; c < 3; ++c)
            out[pixel * pixel_step + c * channel_step] = static_cast<const Element*>(output.noise)[noise_index(bits, c)];
        }
    }
  }
};

}  // namespace
}  // namespace foraug
