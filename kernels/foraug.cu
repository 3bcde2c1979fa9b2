// The CUDA back end: eight kernels take a whole ragged batch from decoded windows to finished tensors.
//
// blockIdx.y is the sample. A block owns bands of whole rows or strips of whole columns, so passes along that
// direction need only a barrier between them, and a new launch comes only where the direction changes.
// The tests run this file on the host, where a kernel with a barrier is a coroutine: such kernels must not `return`.
#include "gpu_lines.h"

using namespace foraug;

// dali_foraug/backends/launches.py launches with these.
constexpr int LANES = 32, BAND = 8, THREADS = LANES * BAND;
// A warp works on its row in shared memory if it fits in this many Pixels, and else in the scratch.
constexpr int SHARED_ROW = 768;

#ifndef KERNEL_LINKAGE
#define KERNEL_LINKAGE extern "C" __global__ __launch_bounds__(THREADS, 4)
#endif
#define KERNEL(name)                                                                                             \
  KERNEL_LINKAGE void name(const Job* __restrict__ jobs, const u32* __restrict__ masks, u8* scratch, void* images, \
                           u8* masks_out, const void* __restrict__ levels, int element_size, int channels_last)

// In a band each warp has a row, in a strip each lane has a column: either way a warp touches adjacent pixels.
#define FOR_BANDS(top, height) for (int top = blockIdx.x * BAND; top < (height); top += gridDim.x * BAND)
#define FOR_STRIPS(left, width) for (int left = blockIdx.x * LANES; left < (width); left += gridDim.x * LANES)
#define FOR_ROW(x, width) for (int x = threadIdx.x; x < (width); x += LANES)

namespace {

struct ImageRow {
  const u8* data;
  int pixel_stride;
  i64 channel_stride;
};

FORAUG_FN ImageRow row_of(const Image& image, int y) {
  ImageRow row = {image.data + y * image.row_stride, int(image.pixel_stride), image.channel_stride};
  return row;
}

// Calls use(x, pixel) along a decoded row, with several loads under way at a time.
template <class Use>
FORAUG_FN void read_row(const ImageRow row, int width, Use use) {
  constexpr int AHEAD = 4;
  for (int x = threadIdx.x; x < width; x += AHEAD * LANES) {
    Pixel pixels[AHEAD] = {};
    for (int k = 0; k < AHEAD; ++k)
      if (x + k * LANES < width) {
        const u8* in = row.data + i64(x + k * LANES) * row.pixel_stride;
        pixels[k] = pixel_of(in[0], in[row.channel_stride], in[2 * row.channel_stride], 0);
      }
    for (int k = 0; k < AHEAD; ++k)
      if (x + k * LANES < width) use(x + k * LANES, pixels[k]);
  }
}

// The part of the patch that lies on one row of the background or the output.
struct PatchRow {
  const Pixel* pixels;
  const u8* alpha;
  int left, width;
  bool feathered;
};

FORAUG_FN PatchRow patch_row(const Job& job, u8* scratch, int y, bool wanted) {
  const Sample& sample = job.sample;
  y -= sample.patch_at[Y];
  const int width = wanted && y >= 0 && y < sample.object[Y].count ? sample.object[X].count : 0;
  PatchRow row = {at<Pixel>(scratch, job.patch) + y * width, scratch + job.alpha[0] + y * width, sample.patch_at[X], width,
                  sample.feather_sigma > 0.f};
  return row;
}

FORAUG_FN Pixel paste(const PatchRow& row, int x, Pixel under) {
  x -= row.left;
  return u32(x) < u32(row.width) ? blend(under, row.pixels[x], paste_weight(row.alpha[x], row.feathered)) : under;
}

FORAUG_FN Pixel* source_row(const Job& job, u8* scratch, Pixel* shared, int y, int width) {
  return width + 3 <= SHARED_ROW ? shared : at<Pixel>(scratch, job.source) + y * width;
}

FORAUG_FN void narrow_row(const Job& job, u8* scratch, const Pixel* source, int width, const Filter filter, int y) {
  Pixel* out = at<Pixel>(scratch, job.narrowed) + y * width;
  FOR_ROW(x, width) out[x] = resample(source, 1, taps_at(filter, scratch, x));
}

// The three passes along a row go from `first` to `second`, back, and forth again, and the result belongs in `last`.
template <class T>
struct BlurRows {
  T *first, *second, *last;
};

template <class T>
FORAUG_FN BlurRows<T> blur_rows(u8* scratch, const i64* planes, Pixel* shared, int y, int width, bool blurs) {
  T *first = at<T>(scratch, planes[0]) + y * width, *last = at<T>(scratch, planes[1]) + y * width;
  const bool fits = blurs && 2 * width * sizeof(T) <= SHARED_ROW * sizeof(Pixel);
  BlurRows<T> rows = {fits ? reinterpret_cast<T*>(shared) : first, fits ? reinterpret_cast<T*>(shared) + width : last, last};
  return rows;
}

template <class T>
FORAUG_FN void box_row(const BlurRows<T>& rows, int pass, const Box& box, int width) {
  if (pass == BOX_PASSES) FOR_ROW(x, width) rows.last[x] = rows.second[x];
  else box_pass(pass % 2 ? rows.second : rows.first, pass % 2 ? rows.first : rows.second, 1, width, box, threadIdx.x, LANES);
}

// The three passes along a column start in the second plane, and so end in the first.
template <class T>
FORAUG_FN void box_column(u8* scratch, const i64* planes, int pass, const Box& box, int x, int height, int width) {
  box_pass(at<T>(scratch, planes[1 - pass % 2]) + x, at<T>(scratch, planes[pass % 2]) + x, width, height, box, threadIdx.y, BAND);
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
  __shared__ Pixel shared[BAND][SHARED_ROW];
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = has_object(sample) ? job.foreground.height : 0, width = job.foreground.width;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    Pixel* source = source_row(job, scratch, shared[threadIdx.y], y, width);
    if (y < height) {
      const ImageRow row = row_of(job.foreground, y);
      const bool resized = is_resized(sample.object), own_alpha = !sample.mask_words && job.foreground.channels == 4;
      const u32 window_start = sample.object[X].window_start;
      Runs runs = sample.mask_words ? runs_of_row(sample, masks, y) : Runs{};
      u32 run = runs.count ? *runs.words : 255;
      read_row(row, width, [&](int x, Pixel pixel) {
        for (; runs.count > 1 && run >> 8 <= window_start + x; --runs.count) run = *++runs.words;
        pixel |= (own_alpha ? row.data[i64(x) * row.pixel_stride + 3 * row.channel_stride] : run) << 24;
        source[x] = resized ? premultiply(pixel) : pixel;
      });
    }
    __syncwarp();
    if (y < height) narrow_row(job, scratch, source, sample.object[X].count, job.object_filter[X], y);
    __syncwarp();
  }
}

// Resizes the foreground's columns into the patch, and feathers its rows.
KERNEL(make_patch) {
  __shared__ Pixel shared[BAND][SHARED_ROW];
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.object[Y].count, width = sample.object[X].count;
  const bool feathers = sample.feather_sigma > 0.f, resized = is_resized(sample.object);
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    const BlurRows<u8> alpha = blur_rows<u8>(scratch, job.alpha, shared[threadIdx.y], y, width, feathers);
    if (y < height) {
      const Taps taps = taps_at(job.object_filter[Y], scratch, y);
      const Pixel* narrowed = at<Pixel>(scratch, job.narrowed);
      Pixel* patch = at<Pixel>(scratch, job.patch) + y * width;
      FOR_ROW(x, width) {
        const Pixel pixel = resample(narrowed + x, width, taps);
        patch[x] = resized ? unpremultiply(pixel) : pixel;
        alpha.first[x] = pixel >> 24;
      }
    }
    __syncwarp();
    for (int pass = 0; pass <= BOX_PASSES && feathers; ++pass) {
      if (y < height) box_row(alpha, pass, job.feather, width);
      __syncwarp();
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
  __shared__ Pixel shared[BAND][SHARED_ROW];
  const Job& job = jobs[blockIdx.y];
  const int height = job.background.height, width = job.background.width;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    Pixel* source = source_row(job, scratch, shared[threadIdx.y], y, width);
    if (y < height) {
      const PatchRow patch = patch_row(job, scratch, y, !job.sample.paste_last);
      read_row(row_of(job.background, y), width, [&](int x, Pixel pixel) { source[x] = paste(patch, x, pixel); });
    }
    __syncwarp();
    if (y < height) narrow_row(job, scratch, source, job.sample.background[X].count, job.background_filter[X], y);
    __syncwarp();
  }
}

// Resizes the columns, pastes if the crop came first, flips, writes the mask, and starts the colour effect.
KERNEL(make_image) {
  __shared__ Pixel shared[BAND][SHARED_ROW];
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count;
  const int effect = sample.effect, flip = sample.flip;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y;
    const BlurRows<Pixel> rows = blur_rows<Pixel>(scratch, job.image, shared[threadIdx.y], y, width, effect == BLUR);
    if (y < height) {
      const Taps taps = taps_at(job.background_filter[Y], scratch, y);
      const PatchRow patch = patch_row(job, scratch, y, sample.paste_last);
      const Pixel* narrowed = at<Pixel>(scratch, job.narrowed);
      FOR_ROW(x, width) {
        const int from = flip ? width - 1 - x : x;
        const Pixel pixel = paste(patch, from, resample(narrowed + from, width, taps));
        if (masks_out) masks_out[job.first_pixel + y * width + x] = pixel >> 24;
        rows.first[x] = apply_effect(pixel, effect);
      }
    }
    __syncwarp();
    for (int pass = 0; pass <= BOX_PASSES && effect == BLUR; ++pass) {
      if (y < height) box_row(rows, pass, job.blur, width);
      __syncwarp();
    }
  }
}

// Ends the blur, and sums the grey that the contrast step will see.
KERNEL(blur_columns_and_sum) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count;
  const int before_contrast = sample.jitter_step[0] == CONTRAST ? 0 : sample.jitter_step[1] == CONTRAST ? 1 : 2;
  __shared__ u32 column_sums[BAND][LANES];
  FOR_STRIPS(left, width) {
    const int x = left + threadIdx.x;
    for (int pass = 0; pass < BOX_PASSES && sample.effect == BLUR; ++pass) {
      if (x < width) box_column<Pixel>(scratch, job.image, pass, job.blur, x, height, width);
      __syncthreads();
    }
    u32 sum = 0;
    if (x < width) {
      const Pixel* column = at<Pixel>(scratch, job.image[0]) + x;
#pragma unroll 4
      for (int y = threadIdx.y; y < height; y += BAND) {
        Pixel pixel = column[y * width];
        if (before_contrast > 0) pixel = jitter(pixel, sample.jitter_step[0], sample.jitter_factor[0], 0);
        if (before_contrast > 1) pixel = jitter(pixel, sample.jitter_step[1], sample.jitter_factor[1], 0);
        sum += grey_of(pixel);
      }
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
