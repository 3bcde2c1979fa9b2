// Makes one sample on the CPU. `Rows` and `Blocks` supply the hand-vectorised loops, and the compiler vectorises the others.
#pragma once
#include "filters.h"
#include "finisher.h"
#include "rows_portable.h"
#include "window_decoder.h"

namespace foraug {
namespace {

// Gives an image's rows from the top down, as Pixels with an alpha of 0.
template <class Rows, class Blocks>
class RowReader {
 public:
  RowReader(const Image& image, const Encoded& encoded, int part) : image(image) {
    if (encoded.decodes) decoder.emplace(encoded.decodes[part], encoded);
  }

  void read(int y, Pixel* row) {
    if (decoder) return decoder->next_row(row);
    const u8* in = image.data + y * image.row_stride;
    if (image.pixel_stride == 3 && image.channel_stride == 1) return Rows::widen(in, row, image.width);
    if (image.channels == 4 && image.pixel_stride == 4 && image.channel_stride == 1) return drop_alpha(in, row, image.width);
    for (int x = 0; x < image.width; ++x, in += image.pixel_stride)
      row[x] = pixel_of(in[0], in[image.channel_stride], in[2 * image.channel_stride], 0);
  }

 private:
  const Image& image;
  std::optional<WindowDecoder<Blocks>> decoder;

  static void drop_alpha(const u8* __restrict in, Pixel* __restrict row, int count) {
    for (int x = 0; x < count; ++x) {
      Pixel pixel;
      std::memcpy(&pixel, in + x * sizeof pixel, sizeof pixel);
      row[x] = pixel & 0xffffff;
    }
  }
};

// Recombines, crops and flips one sample, into its job's first image.
template <class Rows, class Blocks>
class Renderer {
 public:
  Renderer(const Job& job, const Encoded& encoded, const u32* masks, u8* scratch)
      : job(job), sample(job.sample), encoded(encoded), masks(masks), scratch(scratch),
        height(sample.background[Y].count), width(sample.background[X].count) {}

  void render() {
    if (has_object(sample)) make_patch();
    Pixel* image = at<Pixel>(scratch, job.image[0]);
    RowReader<Rows, Blocks> background(job.background, encoded, 0);
    resize(sample.background, job.background_filter, image, sample.flips & FLIP_Y,
           [&](int y, Pixel* row) {
             background.read(y, row);
             if (!sample.paste_last) paste(y, row, job.background.width);
           },
           [&](int y, Pixel* row) {
             if (sample.paste_last) paste(y, row, width);
             if (sample.flips & FLIP_X) reverse(row, width);
           });
  }

 private:
  const Job& job;
  const Sample& sample;
  const Encoded& encoded;
  const u32* const masks;
  u8* const scratch;
  const int height, width;

  static void reverse(Pixel* row, int count) {
    Pixel *__restrict left = row, *__restrict right = row + count - 1;
    for (int x = 0; x < count / 2; ++x) std::swap(left[x], right[-x]);
  }

  static bool is_copy(const Axis& axis) {
    return axis.source_size == axis.resized_size && axis.first == axis.window_start && axis.count == axis.window_size;
  }

  // Horizontally and then vertically, rounding to 8 bits after each, as Pillow does.
  template <class Load, class Finish>
  void resize(const Axis* axes, const Filter* filters, Pixel* image, bool upside_down, Load load, Finish finish) {
    const int in_height = axes[Y].window_size, in_width = axes[X].window_size, out_width = axes[X].count;
    Pixel *source = at<Pixel>(scratch, job.source), *resized_rows = at<Pixel>(scratch, job.resized_rows);
    auto out_row = [=](int y) { return image + (upside_down ? axes[Y].count - 1 - y : y) * out_width; };
    if (is_copy(axes[Y]) && is_copy(axes[X])) {
      for (int y = 0; y < in_height; ++y) load(y, source), std::copy_n(source, in_width, out_row(y)), finish(y, out_row(y));
      return;
    }
    for (int a = Y; a <= X; ++a) (axes[a].bilinear ? fill_filter<true> : fill_filter<false>)(axes[a], filters[a], scratch);
    const Columns columns(filters[X], scratch, out_width);
    const i64 stride = source_stride(in_width);
    for (int top = 0; top < in_height; top += SOURCE_ROWS) {
      const int rows = lesser(SOURCE_ROWS, in_height - top);
      for (int y = 0; y < rows; ++y) load(top + y, source + y * stride);
      Rows::resize_rows(source, stride, rows, columns, resized_rows + top * out_width);
    }
    for (int y = 0; y < axes[Y].count; ++y) {
      Pixel* out = out_row(y);
      const Span span = at<Span>(scratch, filters[Y].spans)[y];
      const Pixel* first = resized_rows + span.start * out_width;
      Rows::weigh_rows([=](int tap) { return reinterpret_cast<const u8*>(first + tap * out_width); },
                       at<short>(scratch, filters[Y].weights) + y * filters[Y].taps, span.length,
                       reinterpret_cast<u8*>(out), out_width * sizeof(Pixel));
      finish(y, out);
    }
  }

  // May write up to 64 bytes past the row's end. Returns whether the row is known to hold only 0 and 255.
  bool read_alpha(int y, u8* __restrict alpha) {
    const Image& image = job.foreground;
    const int count = image.width;
    bool is_hard = true;
    if (sample.mask_words) {
      const Runs runs = runs_of_row(sample, masks, y);
      int x = 0;
      for (int run = 0; run < runs.count; ++run) {
        const int end = clamp(int(runs.words[run] >> 8) - sample.object[X].window_start, x, count);
        // Most runs are short, and the next one overwrites what is too much.
        do std::memset(alpha + x, runs.words[run] & 255, 64);
        while ((x += 64) < end);
        x = end, is_hard &= u8(runs.words[run] + 1) <= 1;
      }
      if (x < count) std::memset(alpha + x, 0, count - x);
    } else if (image.channels == 4) {
      const u8* own = image.data + y * image.row_stride + 3 * image.channel_stride;
      for (int x = 0; x < count; ++x) alpha[x] = own[x * image.pixel_stride];
      is_hard = false;
    } else {
      std::memset(alpha, 255, count);
    }
    return is_hard;
  }

  static void premultiply_hard(Pixel* __restrict row, const u8* __restrict alpha, int count) {
    for (int x = 0; x < count; ++x) row[x] = (row[x] | ALPHA) & Pixel(static_cast<signed char>(alpha[x]));
  }

  void make_patch() {
    const int patch_height = sample.object[Y].count, patch_width = sample.object[X].count, pixels = patch_height * patch_width;
    const bool resized = is_resized(sample.object);
    Pixel* patch = at<Pixel>(scratch, job.patch);
    u8* alpha_row = scratch + job.source + SOURCE_ROWS * source_stride(job.foreground.width) * sizeof(Pixel);
    RowReader<Rows, Blocks> foreground(job.foreground, encoded, 1);
    resize(sample.object, job.object_filter, patch, false,
           [&](int y, Pixel* row) {
             const bool is_hard = read_alpha(y, alpha_row);
             foreground.read(y, row);
             if (resized && is_hard) premultiply_hard(row, alpha_row, job.foreground.width);
             else if (resized) Rows::blend_row(nullptr, row, alpha_row, false, row, job.foreground.width);
             else for (int x = 0; x < job.foreground.width; ++x) row[x] |= Pixel(alpha_row[x]) << 24;
           },
           [](int, Pixel*) {});
    if (resized) Rows::unpremultiply_all(patch, pixels);
    u8* alpha = scratch + job.alpha[0];
    copy_alpha(patch, alpha, pixels);
    if (sample.feather_sigma > 0.f) blur<Rows, 1>(job.feather, alpha, scratch + job.alpha[1], patch_height, patch_width);
  }

  void paste(int y, Pixel* row, int row_width) {
    const int patch_y = y - sample.patch_at[Y], left = sample.patch_at[X], patch_width = sample.object[X].count;
    const int first = greater(-left, 0), count = lesser(patch_width, row_width - left) - first;
    if (patch_y < 0 || patch_y >= sample.object[Y].count || count <= 0) return;
    const int start = patch_y * patch_width + first;
    Rows::blend_row(row + left + first, at<Pixel>(scratch, job.patch) + start, scratch + job.alpha[0] + start,
                    sample.feather_sigma > 0.f, row + left + first, count);
  }
};

template <class Rows, class Blocks>
void render(const Job& job, const Stage* stages, const Encoded& encoded, const u32* masks, u8* scratch, const Output& output) {
  Renderer<Rows, Blocks>(job, encoded, masks, scratch).render();
  Finisher<Rows>(job, stages, scratch, output).finish();
}

template <class Blocks>
void decode_window(const Encoded& encoded, u8* pixels, i64 row_stride) {
  WindowDecoder<Blocks> decoder(*encoded.decodes, encoded);
  for (int y = 0; y < encoded.decodes->window_size[Y]; ++y) decoder.next_row(at<Pixel>(pixels, y * row_stride));
}

// Flattened, so that the shared code is compiled with this file's instructions.
__attribute__((flatten)) void pass_over_pair(const BatchPass pass, int sample) { pass_over_lines<1>(pass, sample, 0, 1, 0); }

}  // namespace
}  // namespace foraug
