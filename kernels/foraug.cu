// The CUDA back end: eight kernels take a whole ragged batch from decoded windows to finished tensors.
//
// blockIdx.y is the sample. A block owns bands of whole rows or strips of whole columns, so passes along that
// direction need only a barrier between them, and a new launch comes only where the direction changes.
// The tests run this file on the host, where a kernel with a barrier is a coroutine: such kernels must not `return`.
#include "maths.h"

using namespace foraug;

// dali_foraug/backends/cuda.py launches with these.
enum { LANES = 32, BAND = 8, THREADS = LANES * BAND };

#ifndef KERNEL_LINKAGE
#define KERNEL_LINKAGE extern "C" __global__ __launch_bounds__(THREADS)
#endif
#define KERNEL(name)                                                                                             \
  KERNEL_LINKAGE void name(const Job* __restrict__ jobs, const u32* __restrict__ masks, u8* scratch, void* images, \
                           u8* masks_out, const void* __restrict__ levels, int element_size, int channels_last)

// In a band each warp has a row, in a strip each lane has a column: either way a warp touches adjacent pixels.
#define FOR_BANDS(top, height) for (int top = blockIdx.x * BAND; top < (height); top += gridDim.x * BAND)
#define FOR_STRIPS(left, width) for (int left = blockIdx.x * LANES; left < (width); left += gridDim.x * LANES)
#define FOR_ROW(x, width) for (int x = threadIdx.x; x < (width); x += LANES)
#define FOR_COLUMN(y, height) for (int y = threadIdx.y; y < (height); y += BAND)

namespace {

struct Sums {
  int red, green, blue, alpha;
};

FORAUG_FN void add(Sums& sums, Pixel pixel, int weight) {
  sums.red += channel(pixel, 0) * weight;
  sums.green += channel(pixel, 1) * weight;
  sums.blue += channel(pixel, 2) * weight;
  sums.alpha += channel(pixel, 3) * weight;
}

FORAUG_FN Pixel rounded(const Sums& sums) {
  return pixel_of(level_of(sums.red), level_of(sums.green), level_of(sums.blue), level_of(sums.alpha));
}

// Output `index` of a line whose pixels lie `step` apart.
FORAUG_FN Pixel resample(const Pixel* line, int step, const Filter& filter, u8* scratch, int index) {
  const Span span = at<Span>(scratch, filter.spans)[index];
  const short* weights = at<short>(scratch, filter.weights) + index * filter.taps;
  Sums sums = {};
  for (int tap = 0; tap < span.length; ++tap) add(sums, line[(span.start + tap) * step], weights[tap]);
  return rounded(sums);
}

FORAUG_FN u8 box_at(const u8* line, int step, int size, const Box& box, int index) {
  int sum = 0;
  for (int i = index - box.radius; i <= index + box.radius; ++i) sum += line[clamp(i, 0, size - 1) * step];
  const int ends = line[greater(index - box.radius - 1, 0) * step] + line[lesser(index + box.radius + 1, size - 1) * step];
  return level_of(sum * box.weight + ends * box.end_weight);
}

FORAUG_FN Pixel box_at(const Pixel* line, int step, int size, const Box& box, int index) {
  Sums sums = {};
  for (int i = index - box.radius; i <= index + box.radius; ++i) add(sums, line[clamp(i, 0, size - 1) * step], box.weight);
  add(sums, line[greater(index - box.radius - 1, 0) * step], box.end_weight);
  add(sums, line[lesser(index + box.radius + 1, size - 1) * step], box.end_weight);
  sums.alpha = 0;
  return rounded(sums);
}

template <class T>
FORAUG_FN void box_row(u8* scratch, const i64* planes, int pass, const Box box, int y, int width) {
  const T* in = at<T>(scratch, planes[pass % 2]) + y * width;
  T* out = at<T>(scratch, planes[1 - pass % 2]) + y * width;
  FOR_ROW(x, width) out[x] = box_at(in, 1, width, box, x);
}

template <class T>
FORAUG_FN void box_column(u8* scratch, const i64* planes, int pass, const Box box, int x, int height, int width) {
  const T* in = at<T>(scratch, planes[1 - pass % 2]) + x;
  T* out = at<T>(scratch, planes[pass % 2]) + x;
  FOR_COLUMN(y, height) out[y * width] = box_at(in, width, height, box, y);
}

FORAUG_FN const u8* address(const Image& image, int y, int x) {
  return image.data + y * image.row_stride + x * image.pixel_stride;
}

FORAUG_FN Pixel load(const Image& image, int y, int x) {
  const u8* in = address(image, y, x);
  return pixel_of(in[0], in[image.channel_stride], in[2 * image.channel_stride], 0);
}

FORAUG_FN u32 alpha_in(const Runs& runs, u32 x) {
  int low = 0;
  for (int high = runs.count - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (runs.words[middle] >> 8 > x) high = middle;
    else low = middle + 1;
  }
  return runs.words[low] & 255;
}

FORAUG_FN Pixel paste(const Job& job, u8* scratch, int y, int x, Pixel under) {
  const Sample& sample = job.sample;
  y -= sample.patch_at[Y];
  x -= sample.patch_at[X];
  if (y < 0 || y >= sample.object[Y].count || x < 0 || x >= sample.object[X].count) return under;
  const int index = y * sample.object[X].count + x;
  return blend(under, at<Pixel>(scratch, job.patch)[index],
               paste_weight(scratch[job.alpha[0] + index], sample.feather_sigma > 0.f));
}

FORAUG_FN void narrow_row(const Job& job, u8* scratch, const Axis& axis, const Filter& filter, int y) {
  const Pixel* in = at<Pixel>(scratch, job.source) + y * axis.window_size;
  Pixel* out = at<Pixel>(scratch, job.narrowed) + y * axis.count;
  FOR_ROW(x, axis.count) out[x] = resample(in, 1, filter, scratch, x);
}

template <class Element>
FORAUG_FN void write(void* images, const void* levels, i64 index, i64 channel_step, Pixel pixel) {
  for (int c = 0; c < 3; ++c)
    static_cast<Element*>(images)[index + c * channel_step] = static_cast<const Element*>(levels)[256 * c + channel(pixel, c)];
}

}  // namespace

// The grid's x is 4: one block for each axis of each resize.
KERNEL(fill_filters) {
  const Job& job = jobs[blockIdx.y];
  const int axis = blockIdx.x % 2, thread = threadIdx.y * LANES + threadIdx.x;
  const bool object = blockIdx.x >= 2;
  if (object && !has_object(job.sample)) return;
  const Axis& sizes = object ? job.sample.object[axis] : job.sample.background[axis];
  const Filter& filter = object ? job.object_filter[axis] : job.background_filter[axis];
  for (int i = thread; i < sizes.count; i += THREADS) fill_filter_row(sizes, filter, scratch, i);
  if (blockIdx.x == 0 && thread == 0) *at<u64>(scratch, job.grey_sum) = 0;
}

// Expands the mask, premultiplies, and resizes the foreground's rows.
KERNEL(narrow_object) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const Image& image = job.foreground;
  const int height = has_object(sample) ? image.height : 0;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    if (y < height) {
      const Runs runs = sample.mask_words ? runs_of_row(sample, masks, y) : Runs{};
      FOR_ROW(x, image.width) {
        const u32 alpha = runs.count            ? alpha_in(runs, sample.object[X].window_start + x)
                          : image.channels == 4 ? address(image, y, x)[3 * image.channel_stride]
                                                : 255;
        const Pixel pixel = load(image, y, x) | alpha << 24;
        at<Pixel>(scratch, job.source)[y * image.width + x] = is_resized(sample.object) ? premultiply(pixel) : pixel;
      }
    }
    __syncwarp();
    if (y < height) narrow_row(job, scratch, sample.object[X], job.object_filter[X], y);
  }
}

// Resizes the foreground's columns into the patch, and feathers its rows.
KERNEL(make_patch) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.object[Y].count, width = sample.object[X].count;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    if (y < height) FOR_ROW(x, width) {
      const Pixel pixel = resample(at<Pixel>(scratch, job.narrowed) + x, width, job.object_filter[Y], scratch, y);
      at<Pixel>(scratch, job.patch)[y * width + x] = is_resized(sample.object) ? unpremultiply(pixel) : pixel;
      scratch[job.alpha[0] + y * width + x] = pixel >> 24;
    }
    for (int pass = 0; pass < BOX_PASSES && sample.feather_sigma > 0.f; ++pass) {
      __syncwarp();
      if (y < height) box_row<u8>(scratch, job.alpha, pass, job.feather, y, width);
    }
  }
}

KERNEL(feather_columns) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.object[Y].count, width = sample.object[X].count;
  FOR_STRIPS(left, has_object(sample) && sample.feather_sigma > 0.f ? width : 0) {
    const int x = left + threadIdx.x;
    for (int pass = 0; pass < BOX_PASSES; ++pass) {
      if (x < width) box_column<u8>(scratch, job.alpha, pass, job.feather, x, height, width);
      __syncthreads();
    }
  }
}

// Pastes on the background's window, and resizes its rows.
KERNEL(narrow_background) {
  const Job& job = jobs[blockIdx.y];
  const Image& image = job.background;
  FOR_BANDS(top, image.height) {
    const int y = top + threadIdx.y;
    if (y < image.height) FOR_ROW(x, image.width) {
      const Pixel pixel = load(image, y, x);
      at<Pixel>(scratch, job.source)[y * image.width + x] = job.sample.paste_last ? pixel : paste(job, scratch, y, x, pixel);
    }
    __syncwarp();
    if (y < image.height) narrow_row(job, scratch, job.sample.background[X], job.background_filter[X], y);
  }
}

// Resizes the columns, pastes if the crop came first, flips, writes the mask, and starts the colour effect.
KERNEL(make_image) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    if (y < height) FOR_ROW(x, width) {
      Pixel pixel = resample(at<Pixel>(scratch, job.narrowed) + x, width, job.background_filter[Y], scratch, y);
      if (sample.paste_last) pixel = paste(job, scratch, y, x, pixel);
      const int index = y * width + (sample.flip ? width - 1 - x : x);
      if (masks_out) masks_out[job.first_pixel + index] = pixel >> 24;
      at<Pixel>(scratch, job.image[0])[index] = apply_effect(pixel, sample.effect);
    }
    for (int pass = 0; pass < BOX_PASSES && sample.effect == BLUR; ++pass) {
      __syncwarp();
      if (y < height) box_row<Pixel>(scratch, job.image, pass, job.blur, y, width);
    }
  }
}

// Ends the blur, and sums the grey that the contrast step will see.
KERNEL(blur_columns_and_sum) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count;
  __shared__ u32 column_sums[BAND][LANES];
  FOR_STRIPS(left, width) {
    const int x = left + threadIdx.x;
    for (int pass = 0; pass < BOX_PASSES && sample.effect == BLUR; ++pass) {
      if (x < width) box_column<Pixel>(scratch, job.image, pass, job.blur, x, height, width);
      __syncthreads();
    }
    u32 sum = 0;
    if (x < width) FOR_COLUMN(y, height) {
      Pixel pixel = at<Pixel>(scratch, job.image[0])[y * width + x];
      for (int i = 0; sample.jitter_step[i] != CONTRAST; ++i) pixel = jitter(pixel, sample.jitter_step[i], sample.jitter_factor[i], 0);
      sum += grey_of(pixel);
    }
    column_sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && threadIdx.x < BAND) {
      u64 total = 0;
      for (int lane = 0; lane < LANES; ++lane) total += column_sums[threadIdx.x][lane];
      atomicAdd(at<u64>(scratch, job.grey_sum), total);
    }
    __syncthreads();
  }
}

// Jitters and normalises.
KERNEL(finish) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int pixels = sample.background[Y].count * sample.background[X].count;
  const int mean = mean_grey(*at<u64>(scratch, job.grey_sum), pixels);
  for (int i = blockIdx.x * THREADS + threadIdx.y * LANES + threadIdx.x; i < pixels; i += gridDim.x * THREADS) {
    Pixel pixel = at<Pixel>(scratch, job.image[0])[i];
    for (int step = 0; step < 3; ++step) pixel = jitter(pixel, sample.jitter_step[step], sample.jitter_factor[step], mean);
    const i64 index = 3 * job.first_pixel + (channels_last ? 3 * i : i), channel_step = channels_last ? 1 : pixels;
    if (element_size == 4) write<u32>(images, levels, index, channel_step, pixel);
    else if (element_size == 2) write<u16>(images, levels, index, channel_step, pixel);
    else write<u8>(images, levels, index, channel_step, pixel);
  }
}
