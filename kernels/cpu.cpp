// The CPU back end. A thread takes one sample through every step, so its pixels stay in that core's cache.
// `Rows` supplies the hand-vectorised loops; the compiler vectorises the others, once for each instruction set.
#include <cstring>
#include <optional>
#include <utility>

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
};

// Gives an image's rows from the top down, as Pixels with an alpha of 0.
template <class Rows>
class RowReader {
 public:
  RowReader(const Image& image, const Encoded& encoded, int part) : image(image) {
    if (encoded.decodes) decoder.emplace(encoded.decodes[part], encoded.data, encoded.scratch, Rows::IS_AVX2);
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

template <class Rows>
class Renderer {
 public:
  Renderer(const Job& job, const Encoded& encoded, const u32* masks, u8* scratch)
      : job(job), sample(job.sample), encoded(encoded), masks(masks), scratch(scratch),
        height(sample.background[Y].count), width(sample.background[X].count) {}

  void render(const Output& output) {
    if (has_object(sample)) make_patch();
    Pixel* image = at<Pixel>(scratch, job.image[0]);
    RowReader<Rows> background(job.background, encoded, 0);
    resize(sample.background, job.background_filter, image,
           [&](int y, Pixel* row) {
             background.read(y, row);
             if (!sample.paste_last) paste(y, row, job.background.width);
           },
           [&](int y, Pixel* row) {
             if (sample.paste_last) paste(y, row, width);
             if (sample.flip) reverse(row, width);
           });
    if (output.masks) copy_alpha(image, output.masks + job.first_pixel, height * width);
    Pixel ramp[256];
    change_colours(image, height * width, ramp);
    if (output.element_size == 4) write<u32>(image, ramp, output);
    else if (output.element_size == 2) write<u16>(image, ramp, output);
    else write<u8>(image, ramp, output);
  }

 private:
  const Job& job;
  const Sample& sample;
  const Encoded& encoded;
  const u32* const masks;
  u8* const scratch;
  const int height, width;

  template <class Change>
  static void change_each(Pixel* pixels, int count, Change change) {
    for (int i = 0; i < count; ++i) pixels[i] = change(pixels[i]);
  }

  static void copy_alpha(const Pixel* __restrict pixels, u8* __restrict alpha, int count) {
    for (int i = 0; i < count; ++i) alpha[i] = pixels[i] >> 24;
  }

  static void reverse(Pixel* row, int count) {
    Pixel *__restrict left = row, *__restrict right = row + count - 1;
    for (int x = 0; x < count / 2; ++x) std::swap(left[x], right[-x]);
  }

  // Horizontally and then vertically, rounding to 8 bits after each, as Pillow does.
  template <class Load, class Finish>
  void resize(const Axis* axes, const Filter* filters, Pixel* out, Load load, Finish finish) {
    for (int a = Y; a <= X; ++a)
      for (int i = 0; i < axes[a].count; ++i) fill_filter_row(axes[a], filters[a], scratch, i);
    const int in_height = axes[Y].window_size, in_width = axes[X].window_size, out_width = axes[X].count;
    Pixel *source = at<Pixel>(scratch, job.source), *narrowed = at<Pixel>(scratch, job.narrowed);
    const Span* spans = at<Span>(scratch, filters[X].spans);
    Weights weights = {at<short>(scratch, filters[X].weights), filters[X].taps, 0};
    for (int x = 0; x < out_width; ++x) weights.longest = greater(weights.longest, spans[x].length);
    for (int y = 0; y < in_height; y += 2) {
      load(y, source);
      if (y + 1 < in_height) load(y + 1, source + in_width);
      Rows::resize_two_rows(source, in_width, spans, weights, narrowed + y * out_width, out_width);
    }
    for (int y = 0; y < axes[Y].count; ++y, out += out_width) {
      const Span span = at<Span>(scratch, filters[Y].spans)[y];
      const Pixel* first = narrowed + span.start * out_width;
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
    resize(sample.object, job.object_filter, at<Pixel>(scratch, job.patch),
           [&](int y, Pixel* row) {
             foreground.read(y, row);
             add_alpha(y, row);
             if (resized) change_each(row, job.foreground.width, [](Pixel pixel) { return premultiply(pixel); });
           },
           [&](int y, Pixel* row) {
             if (resized) change_each(row, patch_width, [](Pixel pixel) { return unpremultiply(pixel); });
             copy_alpha(row, alpha + y * patch_width, patch_width);
           });
    if (sample.feather_sigma > 0.f) blur<1>(job.feather, alpha, scratch + job.alpha[1], patch_height, patch_width);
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

  // Three box passes along each axis, back and forth between two planes of BYTES a pixel, ending in the first.
  template <int BYTES>
  static void blur(const Box& box, u8* in, u8* out, int rows, int columns) {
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
        Rows::weigh_box([=](int tap) { return in + clamp(y + tap - reach, 0, rows - 1) * stride; }, box, out + y * stride, stride);
  }

  template <int BYTES, int STEP>
  static void blur_row_end(const Box& box, const u8* in, u8* out, int columns) {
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

  template <int STEP>
  static void jitter_all(Pixel* image, int pixels, float factor, int mean) {
    change_each(image, pixels, [=](Pixel pixel) { return jitter(pixel, STEP, factor, mean); });
  }

  int mean_grey_of(const Pixel* image) const {
    u64 sum = 0;
    for (int y = 0; y < height; ++y) {
      u32 row_sum = 0;
      for (int x = 0; x < width; ++x) row_sum += grey_of(image[y * width + x]);
      sum += row_sum;
    }
    return mean_grey(sum, height * width);
  }

  // Brightness and contrast treat each level alone. Where no later step needs their pixels, they change only the
  // `ramp` of all levels, through which the image is then written.
  void change_colours(Pixel* image, int pixels, Pixel* ramp) {
    if (sample.effect == GREYSCALE) change_each(image, pixels, [](Pixel pixel) { return apply_effect(pixel, GREYSCALE); });
    if (sample.effect == SOLARISE) change_each(image, pixels, [](Pixel pixel) { return apply_effect(pixel, SOLARISE); });
    if (sample.effect == BLUR) blur<4>(job.blur, scratch + job.image[0], scratch + job.image[1], height, width);
    auto changes = [&](int i) {
      return sample.jitter_factor[i] != 1.f && (sample.jitter_step[i] != SATURATION || sample.effect != GREYSCALE);
    };
    int last_reader = -1;
    for (int i = 0; i < 3; ++i)
      if (changes(i) && sample.jitter_step[i] != BRIGHTNESS) last_reader = i;
    for (int level = 0; level < 256; ++level) ramp[level] = level;
    for (int i = 0; i < 3; ++i) {
      if (!changes(i)) continue;
      const int step = sample.jitter_step[i], count = i < last_reader ? pixels : 256;
      const float factor = sample.jitter_factor[i];
      Pixel* changed = i < last_reader ? image : ramp;
      if (step == BRIGHTNESS) jitter_all<BRIGHTNESS>(changed, count, factor, 0);
      if (step == CONTRAST) jitter_all<CONTRAST>(changed, count, factor, mean_grey_of(image));
      if (step == SATURATION) jitter_all<SATURATION>(image, pixels, factor, 0);
    }
  }

  template <class Element>
  void write(const Pixel* __restrict image, const Pixel* ramp, const Output& output) {
    const i64 pixels = height * width;
    Element levels[3 * 256];
    for (int i = 0; i < 3 * 256; ++i) levels[i] = static_cast<const Element*>(output.levels)[i / 256 * 256 + channel(ramp[i % 256], 0)];
    Element* __restrict out = static_cast<Element*>(output.images) + 3 * job.first_pixel;
    if (output.channels_last) {
      for (i64 i = 0; i < pixels; ++i)
        for (int c = 0; c < 3; ++c) out[3 * i + c] = levels[256 * c + channel(image[i], c)];
    } else {
      for (int c = 0; c < 3; ++c) Rows::write_plane(image, c, levels + 256 * c, out + c * pixels, pixels);
    }
  }
};

using Render = void(const Job&, const Encoded&, const u32*, u8*, const Output&);

void render_portable(const Job& job, const Encoded& encoded, const u32* masks, u8* scratch, const Output& output) {
  Renderer<PortableRows>(job, encoded, masks, scratch).render(output);
}

#ifdef __x86_64__
// `flatten` pulls every step into this function, and so into its instruction set.
FORAUG_AVX2 __attribute__((flatten)) void render_avx2(const Job& job, const Encoded& encoded, const u32* masks, u8* scratch,
                                                      const Output& output) {
  Renderer<Avx2Rows>(job, encoded, masks, scratch).render(output);
}

Render* fastest() { return has_avx2() ? render_avx2 : render_portable; }
#else
Render* fastest() { return render_portable; }
#endif

}  // namespace

extern "C" int foraug_has_avx2() { return fastest() != render_portable; }

// `scratch` holds `job_bytes` and then `decoder_bytes` for each thread. `decodes` is null where the images are decoded.
extern "C" void foraug_render(const Job* jobs, int count, const u32* masks, const Decode* decodes, const u8* data,
                              u8* scratch, i64 job_bytes, i64 decoder_bytes, const Output* output, int threads, int portable) {
  Render* render = portable ? render_portable : fastest();
  parallel_for(count, threads, [&](int i, int thread) {
    u8* own = scratch + thread * (job_bytes + decoder_bytes);
    render(jobs[i], {decodes ? decodes + 2 * i : nullptr, data, own + job_bytes}, masks, own, *output);
  });
}

}  // namespace foraug
