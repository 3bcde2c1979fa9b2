// The CUDA back end: six kernels take a whole ragged batch from decoded windows to cropped images. finish.cu goes on.
#include "gpu_blur.h"
#include "gpu_grid.h"
#include "gpu_resize.h"
#include "operations.h"

using namespace foraug;

namespace {

// ---- Compositing

// The CPU's `blend`, with the alpha of `over` for the weight. Weights times 257 leave a
// sum over 255, rounded to nearest, in the third byte.
FORAUG_FN Pixel blend_by_alpha(Pixel under, Pixel over) {
  const u32 weights = permute(over, 0, 0x3333) ^ 0xffff, half = 128 * 257;
  const u32 red_green = permute(under, over, 0x5140), blue = permute(under, over, 0x0062);
  return permute(permute(add_pair(half, red_green, false, weights), add_pair(half, red_green, true, weights), 0x0062),
                 permute(add_pair(half, blue, false, weights), over, 0x0072), 0x5410);
}

FORAUG_FN Pixel with_alpha(Pixel pixel, u32 alpha) { return permute(pixel, alpha, 0x4210); }

// The part of the patch that lies on one row of the background or the output.
struct PatchRow {
  const Pixel* pixels;
  const u8* alpha;
  int left, width;
  bool feathered;

  FORAUG_METHOD Pixel over(int column) const { return with_alpha(pixels[column], paste_weight(alpha[column], feathered)); }
};

FORAUG_FN PatchRow patch_row(const Job& job, u8* scratch, int y, bool wanted) {
  const Sample& sample = job.sample;
  y -= sample.patch_at[Y];
  const int width = wanted && y >= 0 && y < sample.object[Y].count ? sample.object[X].count : 0;
  return PatchRow{at<Pixel>(scratch, job.patch) + y * pixel_pitch(width), scratch + job.alpha[0] + y * alpha_pitch(width),
                  sample.patch_at[X], width, sample.feather_sigma > 0.f};
}

// ---- Resizing rows. A warp first gathers its four, as a Quad for each column.

FORAUG_FN Quad* source_rows(const Job& job, u8* scratch, Quad* shared, int top, int width) {
  const int columns = source_columns(width);
  return columns <= SHARED_COLUMNS ? shared : at<Quad>(scratch, job.source) + top / WARP_ROWS * columns;
}

// Calls use(x, load(x)) from `begin` to `end`, with several loads under way at a time. A lane gets the columns that
// FOR_ROW gives it, whatever the start, so that steps along a row need no barrier between them.
template <int AHEAD, class Load, class Use>
FORAUG_FN void load_ahead(int begin, int end, Load load, Use use) {
#pragma unroll 1
  for (int x = begin + ((lane_in_row() - begin) & (ROW_LANES - 1)); x < end; x += AHEAD * ROW_LANES) {
    Pixel pixels[AHEAD];
#pragma unroll
    for (int k = 0; k < AHEAD; ++k) pixels[k] = k * ROW_LANES < end - x ? load(i64(x) + k * ROW_LANES) : 0;
#pragma unroll
    for (int k = 0; k < AHEAD; ++k)
      if (k * ROW_LANES < end - x) use(i64(x) + k * ROW_LANES, pixels[k]);
  }
}

// A lane's own row among the four.
struct SourceRow {
  Pixel* first;

  FORAUG_METHOD explicit SourceRow(Quad* rows) : first(rows->at + row_in_warp()) {}
  FORAUG_METHOD Pixel& operator[](i64 x) const { return first[WARP_ROWS * x]; }
};

// Copies the `kept` bits of each Pixel. An image of three channels is opaque. No byte outside its pixels is read.
FORAUG_FN void read_row(const Image& image, int y, Pixel kept, const SourceRow row) {
  const u8* in = image.data + y * image.row_stride;
  const i64 step = image.pixel_stride, channel_step = image.channel_stride;
  const bool has_alpha = image.channels == 4;
  auto keep = [=](i64 x, Pixel pixel) { row[x] = pixel & kept; };
  if (has_alpha && step == 4 && channel_step == 1 && reinterpret_cast<u64>(in) % 4 == 0) {  // as the built-in decoder's
    load_ahead<8>(0, image.width, [=](i64 x) { return reinterpret_cast<const Pixel*>(in)[x]; }, keep);
  } else if (!has_alpha && step == 3 && channel_step == 1) {  // as DALI's
    load_ahead<8>(0, image.width, [=](i64 x) { return pixel_of(in[3 * x], in[3 * x + 1], in[3 * x + 2], 255); }, keep);
  } else {
    load_ahead<2>(0, image.width, [=](i64 x) {
      const u8* levels = in + x * step;
      return pixel_of(levels[0], levels[channel_step], levels[2 * channel_step], has_alpha ? levels[3 * channel_step] : 255);
    }, keep);
  }
}

FORAUG_FN void resize_rows(const Job& job, u8* scratch, const Quad* rows, int top, int width, const Filter filter, bool flips) {
  const int pitch = pixel_pitch(width);
  Pixel* out = at<Pixel>(scratch, job.resized_rows) + top * pitch;
  for (int x = threadIdx.x; x < width; x += LANES) {
    const Quad column = resample(rows, 1, taps_at(filter, scratch, flips ? width - 1 - x : x));
    for (int row = 0; row < WARP_ROWS; ++row) out[row * pitch + x] = column.at[row];
  }
}

// ---- Feathering

// Blurs each row of a plane of alpha, and writes it as a column. So two calls blur both ways, and turn the plane back.
template <int REACH>
FORAUG_FN void feather_and_turn(const Box& box, const u8* in, u8* out, int height, int width) {
  const BoxWeights<REACH> weights(box);
  const int out_pitch = alpha_pitch(height);
  for (int y = thread_in_block(); y < height; y += SAMPLE_THREADS) {
    const u8* row = in + y * alpha_pitch(width);
    blur_line<REACH, 1>(weights, width, [=](int x) { return *reinterpret_cast<const u32*>(row + x); }, [=](int x, u32 four) {
      u8* column = out + (x * out_pitch + y);
      for (int k = 0; k < 4; ++k, column += out_pitch) *column = u8(four >> 8 * k);
    });
  }
}

}  // namespace

// The grid's x is 4: one block for each axis of each resize.
KERNEL(THREADS, fill_filters) {
  const Job& job = jobs[blockIdx.y];
  const int axis = blockIdx.x % 2;
  const bool object = blockIdx.x >= 2;
  if (object && !has_object(job.sample)) return;
  const Axis& sizes = object ? job.sample.object[axis] : job.sample.background[axis];
  const Filter& filter = object ? job.object_filter[axis] : job.background_filter[axis];
  for (int i = thread_in_block(); i < sizes.count; i += THREADS) fill_filter_row(sizes, filter, scratch, i);
}

// Expands the mask, premultiplies, and resizes the foreground's rows.
KERNEL(THREADS, resize_object_rows) {
  __shared__ Quad shared[WARPS][SHARED_COLUMNS];
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = has_object(sample) ? job.foreground.height : 0, width = job.foreground.width;
  FOR_WARP_ROWS(top, height) {
    const int y = lesser(top + row_in_warp(), height - 1);
    Quad* rows = source_rows(job, scratch, shared[threadIdx.y], top, width);
    const SourceRow row(rows);
    const bool masked = sample.mask_words, resized = is_resized(sample.object);
    const u32 window_start = sample.object[X].window_start;
    Runs runs = masked ? runs_of_row(sample, masks, y) : Runs{};
    u32 run = masked ? *runs.words : 0;
    read_row(job.foreground, y, ~0u, row);
    FOR_ROW(x, width, 1) {
      for (; runs.count > 1 && run >> 8 <= window_start + x; --runs.count) run = *++runs.words;
      const Pixel pixel = permute(row[x], run, masked ? 0x4210 : 0x3210);
      row[x] = resized ? blend_by_alpha(0, pixel) : pixel;
    }
    __syncwarp();
    resize_rows(job, scratch, rows, top, sample.object[X].count, job.object_filter[X], false);
    __syncwarp();
  }
}

// Resizes the foreground's columns into the patch.
KERNEL(THREADS, make_patch) {
  const Job& job = jobs[blockIdx.y];
  const int height = job.sample.object[Y].count, width = job.sample.object[X].count, pitch = pixel_pitch(width);
  FOR_WARP_ROWS(top, height) {
    const int y = top + row_in_warp();
    if (y >= height) continue;
    const bool resized = is_resized(job.sample.object);
    const Taps taps = taps_at(job.object_filter[Y], scratch, y);
    const Quad* resized_rows = at<Quad>(scratch, job.resized_rows);
    Quad* patch = at<Quad>(scratch, job.patch) + y * (pitch / 4);
    u32* alpha = at<u32>(scratch, job.alpha[0] + y * alpha_pitch(width));
    FOR_ROW(i, pitch / 4, 1) {
      Quad quad = resample(resized_rows + i, pitch / 4, taps);
      const u32 alphas = alpha[i] = bytes_at(3, quad.at[0], quad.at[1], quad.at[2], quad.at[3]);
      if (resized && alphas != 0 && alphas != ~0u)  // clear and opaque pixels stay as they are
        for (Pixel& pixel : quad.at) pixel = unpremultiply(pixel);
      patch[i] = quad;
    }
  }
}

// Blurs the patch's alpha along its rows and then its columns. It starts and ends in the first plane.
KERNEL(SAMPLE_THREADS, feather) {
  const Job& job = jobs[blockIdx.y];
  const int height = job.sample.object[Y].count, width = job.sample.object[X].count, pitch = alpha_pitch(width);
  const Box box = job.feather;
  const bool in_registers = box.radius < 8;
  const int steps = !has_object(job.sample) || job.sample.feather_sigma == 0.f ? 0 : in_registers ? 2 : 2 * BOX_PASSES;
  for (int step = 0; step < steps; ++step) {
    const u8* in = scratch + job.alpha[step % 2];
    u8* out = scratch + job.alpha[1 - step % 2];
    if (in_registers) {
      const int lines = step ? width : height, size = step ? height : width;
      // threadIdx.z is 0, but makes the compiler give each thread its own weights. Those that a warp shares are copied
      // for every multiplication. The widest box has too many for that.
      const Box own_box = jobs[blockIdx.y + threadIdx.z].feather;
      if (box.radius < 2) feather_and_turn<2>(own_box, in, out, lines, size);
      else if (box.radius < 4) feather_and_turn<4>(own_box, in, out, lines, size);
      else feather_and_turn<8>(box, in, out, lines, size);
    } else if (step < BOX_PASSES) {
      for (int y = threadIdx.y; y < height; y += SAMPLE_WARPS)
        box_pass(in + y * pitch, out + y * pitch, 1, width, box, threadIdx.x, LANES);
    } else {
      for (int x = threadIdx.x; x < width; x += LANES) box_pass(in + x, out + x, pitch, height, box, threadIdx.y, SAMPLE_WARPS);
    }
    __syncthreads();
  }
}

// Pastes on the background's window, and resizes and flips its rows.
KERNEL(THREADS, resize_background_rows) {
  __shared__ Quad shared[WARPS][SHARED_COLUMNS];
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = job.background.height, width = job.background.width;
  FOR_WARP_ROWS(top, height) {
    const int y = lesser(top + row_in_warp(), height - 1);
    Quad* rows = source_rows(job, scratch, shared[threadIdx.y], top, width);
    const SourceRow row(rows);
    const PatchRow patch = patch_row(job, scratch, y, !sample.paste_last);
    read_row(job.background, y, ~ALPHA, row);
    load_ahead<4>(greater(patch.left, 0), lesser(patch.left + patch.width, width),
                  [=](i64 x) { return patch.over(x - patch.left); },
                  [=](i64 x, Pixel over) { row[x] = blend_by_alpha(row[x], over); });
    __syncwarp();
    resize_rows(job, scratch, rows, top, sample.background[X].count, job.background_filter[X], sample.flips & FLIP_X);
    __syncwarp();
  }
}

// Resizes and flips the columns, pastes if the crop came first, and writes the mask.
KERNEL(THREADS, make_image) {
  const Job& job = jobs[blockIdx.y];
  const Sample& sample = job.sample;
  const int height = sample.background[Y].count, width = sample.background[X].count, flips = sample.flips;
  FOR_WARP_ROWS(top, height) {
    const int y = top + row_in_warp(), from_y = flips & FLIP_Y ? height - 1 - y : y;
    if (y >= height) continue;
    const Taps taps = taps_at(job.background_filter[Y], scratch, from_y);
    const PatchRow patch = patch_row(job, scratch, from_y, sample.paste_last);
    const Pixel* resized_rows = at<Pixel>(scratch, job.resized_rows);
    Pixel* out = at<Pixel>(scratch, job.image[0]) + y * width;
    u8* mask = masks_out ? masks_out + job.first_pixel + y * width : nullptr;
    FOR_ROW(x, width, 4) {
      Quad quad = resample(reinterpret_cast<const Quad*>(resized_rows + x), pixel_pitch(width) / 4, taps);
      if (patch.width)
        for (int k = 0; k < 4; ++k) {
          const int column = (flips & FLIP_X ? width - 1 - x - k : x + k) - patch.left;
          if (u32(column) < u32(patch.width)) quad.at[k] = blend_by_alpha(quad.at[k], patch.over(column));
        }
      store_four(out + x, quad.at, width - x);
      if (mask) {
        const u8 alphas[] = {u8(quad.at[0] >> 24), u8(quad.at[1] >> 24), u8(quad.at[2] >> 24), u8(quad.at[3] >> 24)};
        store_four(mask + x, alphas, width - x);
      }
    }
  }
}
