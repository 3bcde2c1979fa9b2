// Two kernels take a batch's cropped images through their operations, and into the output. A third finds the boxes.
//
// A stage that takes each pixel alone is put off until something needs the whole image, or else until the output is written.
// Planes have room to the end of their last Quad.
#include "gpu_blur.h"
#include "gpu_grid.h"
#include "operations.h"

using namespace foraug;

namespace {

// Each kind gets code of its own, so that the choice is made once for all the pixels.
template <int KIND = NOTHING + 1, int COUNT>
FORAUG_FN void map(int kind, const Stage& stage, u8* scratch, Pixel (&pixels)[COUNT]) {
  if constexpr (KIND < KINDS) {
    if (kind != KIND || passes_of(KIND)) return map<KIND + 1>(kind, stage, scratch, pixels);
    const Statistics* statistics = at<Statistics>(scratch, stage.statistics);
    const int mean = needs_mean_grey(KIND) ? statistics->mean_grey : 0;
    const float amount = stage.operation.values[0];
#pragma unroll  // or the longest would keep the pixels in slow memory
    for (Pixel& pixel : pixels) pixel = mapped(KIND, amount, mean, statistics->lookup[0], pixel);
  }
}

template <int COUNT>
FORAUG_FN void map_all(const Stage* stages, int first, int end, u8* scratch, Pixel (&pixels)[COUNT]) {
#pragma unroll 1
  for (int i = first; i < end; ++i) map(stages[i].operation.kind, stages[i], scratch, pixels);
}

// Blurs each row, and writes it as a column. So two calls blur both ways, and turn the image back.
template <int REACH>
FORAUG_FN void blur_and_turn(const Box& box, const Pixel* in, Pixel* out, int height, int width) {
  const BoxWeights<REACH> weights(box);
  for (int y = thread_in_block(); y < height; y += SAMPLE_THREADS) {
    const Pixel* row = in + y * width;
    auto load = [=](int x) {
      if (width % 4 == 0) return *reinterpret_cast<const Quad*>(row + x);
      Quad quad;
      for (int k = 0; k < 4; ++k) quad.at[k] = row[lesser(x + k, width - 1)];
      return quad;
    };
    blur_line<REACH, 3>(weights, width, load, [=](int x, const Quad& quad) {
      Pixel* column = out + (x * height + y);
      for (int k = 0; k < 4; ++k, column += height)
        if (k < width - x) *column = quad.at[k];
    });
  }
}

// What `interpolated` gives, two taps to an instruction.
FORAUG_FN Pixel interpolated_in_pairs(const Operation& affine, const Pixel* in, int height, int width, int y, int x) {
  const int source_y = affine_source(affine.values + 3, y, x, height), source_x = affine_source(affine.values, y, x, width);
  if (source_y == -PHASES || source_x == -PHASES) return Pixel(affine.word) & ~ALPHA;
  const AffineWeights down = affine_weights(source_y & (PHASES - 1), affine.option);
  const AffineWeights across = affine_weights(source_x & (PHASES - 1), affine.option);
  int sums[4] = {};
  auto add_row = [&](int offset, int weight) {
    const u32 start = clamp((source_y >> PHASE_BITS) + offset, 0, height - 1) * width;
    auto tap = [=](int column) { return in[start + clamp((source_x >> PHASE_BITS) + column, 0, width - 1)]; };
    int row_sums[4] = {};
    add_two_pixels(row_sums, tap(-1), tap(0), permute(across.before, across.own, 0x5410));
    add_two_pixels(row_sums, tap(1), tap(2), permute(across.next, across.after, 0x5410));
    for (int c = 0; c < 4; ++c) sums[c] += weight * row_sums[c];
  };
  add_row(-1, down.before), add_row(0, down.own), add_row(1, down.next), add_row(2, down.after);
  return pixel_of_sums(sums, 2 * AFFINE_BITS);
}

template <class Visit>
FORAUG_FN void each_place(int height, int width, Visit visit) {
  for (int y = threadIdx.y; y < height; y += SAMPLE_WARPS)
    for (int x = threadIdx.x; x < width; x += LANES) visit(y, x);
}

// Writes four pixels from the `first` on, as far as the image goes. `finished` holds each channel's values by level.
template <class Element>
FORAUG_FN void write_four(const Quad& quad, const u32 (&finished)[3][256], Element* out, int first, int pixels,
                          bool channels_last) {
  auto value = [&](int k, int c) { return Element(finished[c][channel(quad.at[k], c)]); };
  Element values[4];
  if (channels_last) {
    for (int part = 0; part < 3; ++part) {
      for (int i = 0; i < 4; ++i) values[i] = value((4 * part + i) / 3, (4 * part + i) % 3);
      store_four(out + 3 * first + 4 * part, values, 3 * (pixels - first) - 4 * part);
    }
  } else {
    for (int c = 0; c < 3; ++c) {
      for (int k = 0; k < 4; ++k) values[k] = value(k, c);
      store_four(out + (c * pixels + first), values, pixels - first);
    }
  }
}

template <class Element>
FORAUG_FN void erase_four(const Operation& erase, const Element* noise, Element* out, int first, int width, int pixels,
                          bool channels_last) {
  if (first + 3 < int(erase.values[0]) * width || first >= (int(erase.values[0]) + int(erase.values[2])) * width) return;
#pragma unroll 1
  for (int i = first, y = first / width, x = first % width; i < first + 4; ++i, ++x) {
    if (x == width) x = 0, ++y;
    if (!erases(erase, y, x)) continue;
    const u64 bits = noise_bits(erase, i);
    for (int c = 0; c < 3; ++c) out[channels_last ? 3 * i + c : c * pixels + i] = noise[noise_index(bits, c)];
  }
}

template <class Element>
FORAUG_FN void write_image(const Job& job, const Stage* stages, u8* scratch, const u32 (&finished)[3][256],
                           const void* noise, void* images, bool channels_last) {
  const int width = job.sample.background[X].count, pixels = job.sample.background[Y].count * width;
  const int first_stage = job.settled_stages, end_stage = job.mixing_stages, erasures = job.erasures;
  const Quad* image = at<Quad>(scratch, job.image[job.last_plane]);
  Element* out = static_cast<Element*>(images) + 3 * job.first_pixel;
  for (int i = blockIdx.x * THREADS + thread_in_block(); 4 * i < pixels; i += gridDim.x * THREADS) {
    Quad quad = image[i];
    map_all(stages, first_stage, end_stage, scratch, quad.at);
    write_four(quad, finished, out, 4 * i, pixels, channels_last);
    for (int erasure = 0; erasure < erasures; ++erasure)
      erase_four(stages[job.stages + erasure].operation, static_cast<const Element*>(noise), out, 4 * i, width, pixels,
                 channels_last);
  }
}

}  // namespace

// The stages that need the whole image: their statistics, and those that gather. One block takes one sample through
// all of them, so that they need only barriers between them, however many there are.
KERNEL(SAMPLE_THREADS, run_stages) {
  __shared__ u32 histograms[3][256];
  __shared__ u32 grey_sums[2];  // of each thread's low 16 bits and of its high ones, since 64-bit atomics are slow
  const Job& job = jobs[blockIdx.y];
  const int height = job.sample.background[Y].count, width = job.sample.background[X].count, pixels = height * width;
  const int thread = thread_in_block();
  for (int place = job.first_stage, put_off = place, plane = 0; place < job.first_stage + job.stages; ++place) {
    const Stage& stage = all_stages[place];
    const int kind = stage.operation.kind;
    if (!needs_statistics(kind) && !passes_of(kind)) continue;
    if (needs_statistics(kind) || put_off < place) {
      for (int i = thread; i < 3 * 256; i += SAMPLE_THREADS) histograms[i / 256][i % 256] = 0;
      if (thread < 2) grey_sums[thread] = 0;
      __syncthreads();
      Pixel* const image = at<Pixel>(scratch, job.image[plane]);
      u32 sum = 0;
      for (int i = 4 * thread; i < pixels; i += 4 * SAMPLE_THREADS) {
        Quad quad = *reinterpret_cast<Quad*>(image + i);
        map_all(all_stages, put_off, place, scratch, quad.at);
        if (put_off < place) *reinterpret_cast<Quad*>(image + i) = quad;
        if (needs_mean_grey(kind))
          for (int k = 0; k < 4; ++k) sum += grey_of(k < pixels - i ? quad.at[k] : 0);
        if (needs_histogram(kind))
          for (int k = 0; k < 4; ++k)
            for (int c = 0; c < 3; ++c) atomicAdd(&histograms[c][channel(quad.at[k], c)], u32(k < pixels - i));
      }
      atomicAdd(&grey_sums[0], sum & 0xffff), atomicAdd(&grey_sums[1], sum >> 16);
      __syncthreads();
      Statistics& statistics = *at<Statistics>(scratch, stage.statistics);
      if (thread == 0 && needs_mean_grey(kind))
        statistics.mean_grey = mean_grey(grey_sums[0] + (u64(grey_sums[1]) << 16), pixels);
      if (thread < 3 && needs_histogram(kind)) fill_lookup(kind, histograms[thread], pixels, statistics.lookup[thread]);
      __syncthreads();
    }
    const bool in_registers = kind == BLUR && stage.box.radius < 2;
    for (int pass = 0; pass < (in_registers ? 2 : passes_of(kind)); ++pass, plane ^= 1) {
      const Pixel* const image = at<Pixel>(scratch, job.image[plane]);
      Pixel* const spare = at<Pixel>(scratch, job.image[plane ^ 1]);
      if (in_registers) {
        const int lines = pass ? width : height, size = pass ? height : width;
        if (stage.box.radius == 0) blur_and_turn<1>(stage.box, image, spare, lines, size);
        else blur_and_turn<2>(stage.box, image, spare, lines, size);
      } else if (kind == AFFINE) {
        const Operation affine = stage.operation;
        u8* const mask = masks_out ? masks_out + job.first_pixel : nullptr;
        each_place(height, width, [=](int y, int x) {
          const Pixel pixel = spare[y * width + x] = interpolated_in_pairs(affine, image, height, width, y, x);
          if (mask) mask[y * width + x] = pixel >> 24;
        });
      } else {
        each_place(height, width,
                   [&](int y, int x) { spare[y * width + x] = gathered(stage, pass, image, height, width, y, x); });
      }
      __syncthreads();
    }
    put_off = passes_of(kind) ? place + 1 : place;  // bind.cpp counts `settled_stages` alike
  }
}

// Applies the stages that are left, normalises and erases. Those after the last that mixes channels need only change
// the table of finished values.
KERNEL(THREADS, finish) {
  __shared__ u32 finished[3][256];
  const Job& job = jobs[blockIdx.y];
  const Stage* const stages = all_stages + job.first_stage;
  constexpr int EACH = 256 / THREADS;
  Pixel ramp[EACH];
  for (int k = 0; k < EACH; ++k) ramp[k] = (k * THREADS + thread_in_block()) * 0x010101;
  map_all(stages, job.mixing_stages, job.stages, scratch, ramp);
  for (int k = 0; k < EACH; ++k)
    for (int c = 0; c < 3; ++c) {
      const int index = 256 * c + channel(ramp[k], c);
      finished[c][k * THREADS + thread_in_block()] = element_size == 4   ? static_cast<const u32*>(levels)[index]
                                                     : element_size == 2 ? static_cast<const u16*>(levels)[index]
                                                                         : static_cast<const u8*>(levels)[index];
    }
  __syncthreads();
  if (element_size == 4) write_image<u32>(job, stages, scratch, finished, noise, images, channels_last);
  else if (element_size == 2) write_image<u16>(job, stages, scratch, finished, noise, images, channels_last);
  else write_image<u8>(job, stages, scratch, finished, noise, images, channels_last);
}

// Each side is kept as its distance from the opposite edge, so that all four are maxima that start at 0.
KERNEL(SAMPLE_THREADS, find_boxes) {
  __shared__ int reaches[4];
  const Job& job = jobs[blockIdx.y];
  const int height = job.sample.background[Y].count, width = job.sample.background[X].count, thread = thread_in_block();
  const u8* const mask = masks_out + job.first_pixel;
  if (thread < 4) reaches[thread] = 0;
  __syncthreads();
  int own[4] = {};
  each_place(height, width, [&](int y, int x) {
    const int reach[] = {width - x, height - y, x + 1, y + 1}, is_object = mask[y * width + x] != 0;
    for (int side = 0; side < 4; ++side) own[side] = greater(own[side], is_object * reach[side]);
  });
  for (int side = 0; side < 4; ++side) atomicMax(&reaches[side], own[side]);
  __syncthreads();
  if (thread < 4) {
    const int reach = reaches[thread];
    boxes[4 * blockIdx.y + thread] = thread >= 2 || !reach ? reach : (thread ? height : width) - reach;
  }
}
