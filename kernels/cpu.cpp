// The CPU back end. A thread takes one sample through every step, so its pixels stay in that core's cache.
// `Rows` supplies the hand-vectorised loops; the compiler vectorises the others, once for each instruction set.
#include <cstring>
#include <optional>
#include <utility>

#include "cpu_operations.h"
#include "instruction_set.h"
#include "parallel.h"
#include "rows_portable.h"
#include "window_decoder.h"
#ifdef __x86_64__
#include "rows_avx2.h"
#endif

namespace foraug {
namespace {

// A sample's two JPEGs, for the built-in decoder. With no `decodes`, the job's images are decoded already.
struct Encoded {
  const Decode* decodes;
  const u8* data;
  u8* scratch;
  i64* nanoseconds;  // spent in decoding
};

// Gives an image's rows from the top down, as Pixels with an alpha of 0.
template <class Rows>
class RowReader {
 public:
  RowReader(const Image& image, const Encoded& encoded, int part) : image(image) {
    if (encoded.decodes) decoder.emplace(encoded.decodes[part], encoded.data, encoded.scratch, Rows::IS_AVX2, *encoded.nanoseconds);
  }

  void read(int y, Pixel* row) {
    if (decoder) return decoder->next_row(row);
    const u8* in = image.data + y * image.row_stride;
    if (image.pixel_stride == 3 && image.channel_stride == 1) return Rows::widen(in, row, image.width);
    for (int x = 0; x < image.width; ++x, in += image.pixel_stride)
      row[x] = pixel_of(in[0], in[image.channel_stride], in[2 * image.channel_stride], 0);
  }

 private:
  const Image& image;
  std::optional<WindowDecoder> decoder;
};

// Recombines, crops and flips one sample, into its job's first image.
template <class Rows>
class Renderer {
 public:
  Renderer(const Job& job, const Encoded& encoded, const u32* masks, u8* scratch)
      : job(job), sample(job.sample), encoded(encoded), masks(masks), scratch(scratch),
        height(sample.background[Y].count), width(sample.background[X].count) {}

  void render() {
    if (has_object(sample)) make_patch();
    Pixel* image = at<Pixel>(scratch, job.image[0]);
    RowReader<Rows> background(job.background, encoded, 0);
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

  // Horizontally and then vertically, rounding to 8 bits after each, as Pillow does.
  template <class Load, class Finish>
  void resize(const Axis* axes, const Filter* filters, Pixel* image, bool upside_down, Load load, Finish finish) {
    for (int a = Y; a <= X; ++a)
      for (int i = 0; i < axes[a].count; ++i) fill_filter_row(axes[a], filters[a], scratch, i);
    const int in_height = axes[Y].window_size, in_width = axes[X].window_size, out_width = axes[X].count;
    Pixel *source = at<Pixel>(scratch, job.source), *resized_rows = at<Pixel>(scratch, job.resized_rows);
    const Span* spans = at<Span>(scratch, filters[X].spans);
    Weights weights = {at<short>(scratch, filters[X].weights), filters[X].taps, 0};
    for (int x = 0; x < out_width; ++x) weights.longest = greater(weights.longest, spans[x].length);
    for (int y = 0; y < in_height; y += 2) {
      load(y, source);
      if (y + 1 < in_height) load(y + 1, source + in_width);
      Rows::resize_two_rows(source, in_width, spans, weights, resized_rows + y * out_width, out_width);
    }
    for (int y = 0; y < axes[Y].count; ++y) {
      Pixel* out = image + (upside_down ? axes[Y].count - 1 - y : y) * out_width;
      const Span span = at<Span>(scratch, filters[Y].spans)[y];
      const Pixel* first = resized_rows + span.start * out_width;
      Rows::weigh_rows([=](int tap) { return reinterpret_cast<const u8*>(first + tap * out_width); },
                       at<short>(scratch, filters[Y].weights) + y * filters[Y].taps, span.length,
                       reinterpret_cast<u8*>(out), out_width * sizeof(Pixel));
      finish(y, out);
    }
  }

  void add_alpha(int y, Pixel* row) {
    const Image& image = job.foreground;
    const int count = image.width;
    if (sample.mask_words) {
      const Runs runs = runs_of_row(sample, masks, y);
      for (int run = 0, x = 0; run < runs.count; ++run) {
        const int end = clamp(int(runs.words[run] >> 8) - sample.object[X].window_start, x, count);
        const Pixel alpha = runs.words[run] << 24;
        if (alpha) change_each(row + x, end - x, [=](Pixel pixel) { return pixel | alpha; });
        x = end;
      }
    } else if (image.channels == 4) {
      const u8* alpha = image.data + y * image.row_stride + 3 * image.channel_stride;
      for (int x = 0; x < count; ++x) row[x] |= Pixel(alpha[x * image.pixel_stride]) << 24;
    } else {
      change_each(row, count, [](Pixel pixel) { return pixel | 0xff000000; });
    }
  }

  void make_patch() {
    const int patch_height = sample.object[Y].count, patch_width = sample.object[X].count;
    const bool resized = is_resized(sample.object);
    u8* alpha = scratch + job.alpha[0];
    RowReader<Rows> foreground(job.foreground, encoded, 1);
    resize(sample.object, job.object_filter, at<Pixel>(scratch, job.patch), false,
           [&](int y, Pixel* row) {
             foreground.read(y, row);
             add_alpha(y, row);
             if (resized) change_each(row, job.foreground.width, [](Pixel pixel) { return premultiply(pixel); });
           },
           [&](int y, Pixel* row) {
             if (resized) change_each(row, patch_width, [](Pixel pixel) { return unpremultiply(pixel); });
             copy_alpha(row, alpha + y * patch_width, patch_width);
           });
    if (sample.feather_sigma > 0.f) blur<Rows, 1>(job.feather, alpha, scratch + job.alpha[1], patch_height, patch_width);
  }

  void paste(int y, Pixel* __restrict row, int row_width) {
    const int patch_y = y - sample.patch_at[Y], left = sample.patch_at[X], patch_width = sample.object[X].count;
    if (patch_y < 0 || patch_y >= sample.object[Y].count) return;
    const Pixel* __restrict patch = at<Pixel>(scratch, job.patch) + patch_y * patch_width;
    const u8* __restrict alpha = scratch + job.alpha[0] + patch_y * patch_width;
    const bool feathered = sample.feather_sigma > 0.f;
    for (int x = greater(-left, 0), end = lesser(patch_width, row_width - left); x < end; ++x)
      row[left + x] = blend(row[left + x], patch[x], paste_weight(alpha[x], feathered));
  }
};

using Render = void(const Job&, const Stage*, const Encoded&, const u32*, u8*, const Output&);

void render_portable(const Job& job, const Stage* stages, const Encoded& encoded, const u32* masks, u8* scratch,
                     const Output& output) {
  Renderer<PortableRows>(job, encoded, masks, scratch).render();
  Finisher<PortableRows>(job, stages, scratch, output).finish();
}

#ifdef __x86_64__
// `flatten` pulls every step into this function, and so into its instruction set.
FORAUG_AVX2 __attribute__((flatten)) void render_avx2(const Job& job, const Stage* stages, const Encoded& encoded,
                                                      const u32* masks, u8* scratch, const Output& output) {
  Renderer<Avx2Rows>(job, encoded, masks, scratch).render();
  Finisher<Avx2Rows>(job, stages, scratch, output).finish();
}

Render* const RENDERS[] = {render_portable, render_avx2};
#else
Render* const RENDERS[] = {render_portable};
#endif

}  // namespace

extern "C" int foraug_best_instruction_set() { return best_instruction_set(); }

// `scratch` holds `job_bytes` and then `decoder_bytes` for each thread. `decodes` is null where the images are decoded.
extern "C" float foraug_render(const Job* jobs, const Stage* stages, int count, const u32* masks, const Decode* decodes,
                              const u8* data, u8* scratch, i64 job_bytes, i64 decoder_bytes, const Output* output,
                              int threads, InstructionSet instructions) {
  Render* render = RENDERS[instructions];
  std::atomic<i64> in_all{0}, decoding{0};
  parallel_for(count, threads, [&](int i, int thread) {
    u8* own = scratch + thread * (job_bytes + decoder_bytes);
    i64 own_decoding = 0;
    const i64 start = nanoseconds();
    render(jobs[i], stages, {decodes ? decodes + 2 * i : nullptr, data, own + job_bytes, &own_decoding}, masks, own, *output);
    in_all += nanoseconds() - start, decoding += own_decoding;
  });
  return float(decoding) / greater<i64>(in_all, 1);
}

}  // namespace foraug
