// The CUDA back end: six kernels take a whole ragged batch from decoded windows to cropped images. finish.cu goes on.
//
// blockIdx.y is the sample. A block owns bands of whole rows or strips of whole columns, so passes along that
// direction need only a barrier between them, and a new launch comes only where the direction changes.
// The tests run this file on the host, where a kernel with a barrier is a coroutine: such kernels must not `return`.
#pragma once
#include "gpu_lines.h"

using namespace foraug;

// dali_foraug/backends/launches.py launches with these.
constexpr int LANES = 32, BAND = 8, THREADS = LANES * BAND;
// A warp works on its row in shared memory if it fits in this many Pixels, and else in the scratch.
constexpr int SHARED_ROW = 768;

#ifndef KERNEL_LINKAGE
#define KERNEL_LINKAGE(threads) extern "C" __global__ __launch_bounds__(threads, 1024 / (threads))
#endif
#define KERNEL_OF(threads, name)                                                                                      \
  KERNEL_LINKAGE(threads) void name(const Job* __restrict__ jobs, const Stage* __restrict__ all_stages,               \
                                    const u32* __restrict__ masks, u8* scratch, void* images, u8* masks_out,          \
                                    const void* __restrict__ levels, const void* __restrict__ noise, int element_size, \
                                    int channels_last)
#define KERNEL(name) KERNEL_OF(THREADS, name)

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

FORAUG_FN void resize_row(const Job& job, u8* scratch, const Pixel* source, int width, const Filter filter, int y) {
  Pixel* out = at<Pixel>(scratch, job.resized_rows) + y * width;
  FOR_ROW(x, width) out[x] = resample(source, 1, taps_at(filter, scratch, x));
}

// The feather's three passes along a row go from `first` to `second`, back, and forth again. The result belongs in `last`.
struct AlphaRows {
  u8 *first, *second, *last;
};

FORAUG_FN AlphaRows alpha_rows(const Job& job, u8* scratch, Pixel* shared, int y, int width, bool feathers) {
  u8 *first = scratch + job.alpha[0] + y * width, *last = scratch + job.alpha[1] + y * width;
  const bool in_shared = feathers && 2 * width <= SHARED_ROW * int(sizeof(Pixel));
  u8* const own = reinterpret_cast<u8*>(shared);
  AlphaRows rows = {in_shared ? own : first, in_shared ? own + width : last, last};
  return rows;
}

FORAUG_FN void box_row(const AlphaRows& rows, int pass, const Box& box, int width) {
  if (pass == BOX_PASSES) FOR_ROW(x, width) rows.last[x] = rows.second[x];
  else box_pass(pass % 2 ? rows.second : rows.first, pass % 2 ? rows.first : rows.second, 1, width, box, threadIdx.x, LANES);
}

// The three passes along a column start in the second plane, and so end in the first.
FORAUG_FN void box_column(const Job& job, u8* scratch, int pass, int x, int height, int width) {
  box_pass(scratch + job.alpha[1 - pass % 2] + x, scratch + job.alpha[pass % 2] + x, width, height, job.feather,
           threadIdx.y, BAND);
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
}

// Expands the mask, premultiplies, and resizes the foreground's rows.
KERNEL(resize_object_rows) {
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
    if (y < height) resize_row(job, scratch, source, sample.object[X].count, job.object_filter[X], y);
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
    const AlphaRows alpha = alpha_rows(job, scratch, shared[threadIdx.y], y, width, feathers);
    if (y < height) {
      const Taps taps = taps_at(job.object_filter[Y], scratch, y);
      const Pixel* resized_rows = at<Pixel>(scratch, job.resized_rows);
      Pixel* patch = at<Pixel>(scratch, job.patch) + y * width;
      FOR_ROW(x, width) {
        const Pixel pixel = resample(resized_rows + x, width, taps);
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
      if (x < width) box_column(job, scratch, pass, x, height, width);
      __syncthreads();
    }
  }
}

// Pastes on the background's window, and resizes its rows.
KERNEL(resize_background_rows) {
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
    if (y < height) resize_row(job, scratch, source, job.sample.background[X].count, job.background_filter[X], y);
    __syncwarp();
  }
}

// Resizes the columns, pastes if the crop came first, flips, and writes the mask.
KERNEL(make_image) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count, flips = sample.flips;
  FOR_BANDS(top, height) {
    const int y = top + threadIdx.y, from_y = flips & FLIP_Y ? height - 1 - y : y;
    if (y >= height) continue;
    const Taps taps = taps_at(job.background_filter[Y], scratch, from_y);
    const PatchRow patch = patch_row(job, scratch, from_y, sample.paste_last);
    const Pixel* resized_rows = at<Pixel>(scratch, job.resized_rows);
    Pixel* out = at<Pixel>(scratch, job.image[0]) + y * width;
    FOR_ROW(x, width) {
      const int from = flips & FLIP_X ? width - 1 - x : x;
      const Pixel pixel = out[x] = paste(patch, from, resample(resized_rows + from, width, taps));
      if (masks_out) masks_out[job.first_pixel + y * width + x] = pixel >> 24;
    }
  }
}
