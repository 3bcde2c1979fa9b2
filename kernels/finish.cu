// Two kernels take a batch's cropped images through their operations, and into the output.
//
// A stage that takes each pixel alone is put off for as long as it can be: whatever reads the pixel next applies it.
// As in foraug.cu, a kernel with a barrier must not `return`.
#include "foraug.cu"
#include "operations.h"

// dali_foraug/backends/launches.py launches with this.
constexpr int OPERATION_WARPS = 16, OPERATION_THREADS = OPERATION_WARPS * LANES;

namespace {

FORAUG_FN Pixel through(const Stage* first, const Stage* end, u8* scratch, Pixel pixel) {
  for (const Stage* stage = first; stage < end; ++stage) {
    const Statistics* statistics = at<Statistics>(scratch, stage->statistics);
    const int kind = stage->operation.kind;
    pixel = mapped(kind, stage->operation.values[0], kind == CONTRAST ? statistics->mean_grey : 0, statistics->lookup[0],
                   pixel);
  }
  return pixel;
}

template <class Element>
FORAUG_FN void write(void* images, i64 index, const void* values, int value) {
  static_cast<Element*>(images)[index] = static_cast<const Element*>(values)[value];
}

}  // namespace

// The stages that need the whole image: their statistics, and those that gather. One block takes one sample through
// all of them, so that they need only barriers between them, however many there are.
KERNEL_OF(OPERATION_THREADS, run_stages) {
  __shared__ u32 histograms[3][256];
  __shared__ u64 grey_sum;
  const Job& job = jobs[blockIdx.y];
  const int height = job.sample.background[Y].count, width = job.sample.background[X].count, pixels = height * width;
  const int thread = threadIdx.y * LANES + threadIdx.x;
  Pixel *image = at<Pixel>(scratch, job.image[0]), *spare = at<Pixel>(scratch, job.image[1]);
  const Stage *put_off = all_stages + job.first_stage, *const end = put_off + job.stages;
  for (const Stage* stage = put_off; stage < end; ++stage) {
    const int kind = stage->operation.kind;
    if (needs_statistics(kind)) {
      for (int i = thread; i < 3 * 256; i += OPERATION_THREADS) histograms[i / 256][i % 256] = 0;
      if (thread == 0) grey_sum = 0;
      __syncthreads();
      u32 sum = 0;
      for (int i = thread; i < pixels; i += OPERATION_THREADS) {
        const Pixel pixel = through(put_off, stage, scratch, image[i]);
        sum += grey_of(pixel);
        if (needs_histogram(kind))
          for (int c = 0; c < 3; ++c) atomicAdd(&histograms[c][channel(pixel, c)], 1u);
      }
      atomicAdd(&grey_sum, u64(sum));
      __syncthreads();
      Statistics& statistics = *at<Statistics>(scratch, stage->statistics);
      if (thread == 0) statistics.mean_grey = mean_grey(grey_sum, pixels);
      if (thread < 3 && needs_histogram(kind)) fill_lookup(kind, histograms[thread], pixels, statistics.lookup[thread]);
      __syncthreads();
    }
    if (passes_of(kind) && put_off < stage) {
      for (int i = thread; i < pixels; i += OPERATION_THREADS) image[i] = through(put_off, stage, scratch, image[i]);
      __syncthreads();
    }
    for (int pass = 0; pass < passes_of(kind); ++pass) {
      for (int y = threadIdx.y; y < height; y += OPERATION_WARPS) FOR_ROW(x, width) {
          const Pixel pixel = spare[y * width + x] = gathered(*stage, pass, image, height, width, y, x);
          if (kind == AFFINE && masks_out) masks_out[job.first_pixel + y * width + x] = pixel >> 24;
        }
      __syncthreads();
      Pixel* const written = spare;
      spare = image, image = written, put_off = stage + 1;
    }
  }
}

// Applies the stages that are left, normalises and erases.
KERNEL(finish) {
  const Job& job = jobs[blockIdx.y];
  const int width = job.sample.background[X].count, pixels = job.sample.background[Y].count * width;
  const Stage *stages = all_stages + job.first_stage, *erasures = stages + job.stages;
  const Pixel* image = at<Pixel>(scratch, job.image[job.last_plane]);
  for (int i = blockIdx.x * THREADS + threadIdx.y * LANES + threadIdx.x; i < pixels; i += gridDim.x * THREADS) {
    const Pixel pixel = through(stages + job.gathered_stages, erasures, scratch, image[i]);
    const Operation* erase = nullptr;
    for (const Stage* stage = erasures; stage < erasures + job.erasures; ++stage)
      if (erases(stage->operation, i / width, i % width)) erase = &stage->operation;
    const u64 bits = erase ? noise_bits(*erase, i) : 0;
    const void* values = erase ? noise : levels;
    for (int c = 0; c < 3; ++c) {
      const i64 index = 3 * job.first_pixel + (channels_last ? 3 * i + c : c * pixels + i);
      const int value = erase ? noise_index(bits, c) : 256 * c + channel(pixel, c);
      if (element_size == 4) write<u32>(images, index, values, value);
      else if (element_size == 2) write<u16>(images, index, values, value);
      else write<u8>(images, index, values, value);
    }
  }
}
