// The built-in decoder on a GPU: two kernels take a batch from its JPEGs' bytes to the windows that foraug.cu reads.
//
// Even blocks take a sample's background, and odd ones its foreground.
#include "gpu_huffman.h"

using namespace foraug;

#define DECODE_KERNEL(blocks, name) \
  KERNEL_LINKAGE(THREADS, blocks)   \
  void name(const Decode* __restrict__ decodes, const u8* __restrict__ data, u8* scratch, u8* windows)

namespace {

// ---- The IDCT, two coefficients to a word

// Unsigned, so that a damaged block's sums wrap.
struct WidePair {
  u32 first, second;
};

// One pass over a line, in place. Its sums are SCALE times those of jpeg.h.
template <int SCALE>
FORAUG_FN void transform_line(u32 (&line)[8], u32 bias) {
  const WidePair pair04 = {line[0], line[4]}, pair26 = {line[2], line[6]};
  const WidePair pair13 = {line[1], line[3]}, pair57 = {line[5], line[7]};
  auto weigh = [](WidePair pair, int first, int second) { return pair.first * (SCALE * first) + pair.second * (SCALE * second); };
  auto emit = [&](int i, u32 sum) { line[i] = sum; };
  FORAUG_IDCT_PASS(weigh, emit, pair04, pair26, pair13, pair57, SCALE * bias)
}

// Scaled so that a result is its sum's upper half. Packing accepts no block for which that is too short.
FORAUG_FN void transform_columns(Block& block, const HalfRow* quantisers) {
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    u32 columns[4][8];
    for (int y = 0; y < 8; ++y) {
      const HalfRow values = block.half_rows[2 * y + half], steps = quantisers[2 * y + half];
      for (int x = 0; x < 4; ++x) columns[x][y] = add_signed_pair(0, steps.pairs[x / 2], x % 2, values.pairs[x / 2]);
    }
    for (int x = 0; x < 4; ++x) transform_line<1 << (16 - COLUMN_SHIFT)>(columns[x], COLUMN_BIAS);
    auto pair_at = [&](int y, int x) { return permute(columns[x][y], columns[x + 1][y], 0x7632); };
    for (int y = 0; y < 8; ++y) block.half_rows[2 * y + half] = HalfRow{{pair_at(y, 0), pair_at(y, 2)}};
  }
}

// Writes the 8×8 levels, and leaves the block zeroed.
FORAUG_FN void transform_rows(Block& block, u8* out, int stride) {
#pragma unroll 4
  for (int y = 0; y < 8; ++y, out += stride) {
    u32 row[8];
    for (int half = 0; half < 2; ++half) {
      const HalfRow values = block.half_rows[2 * y + half];
      block.half_rows[2 * y + half] = HalfRow{};
      for (int x = 0; x < 4; ++x) row[4 * half + x] = x % 2 ? int(values.pairs[x / 2]) >> 16 : short(values.pairs[x / 2]);
    }
    transform_line<1>(row, ROW_BIAS);
    auto four_from = [&](int x) {
      return pixel_of_sums({int(row[x]), int(row[x + 1]), int(row[x + 2]), int(row[x + 3])}, ROW_SHIFT);
    };
    *reinterpret_cast<u64*>(out) = four_from(0) | u64(four_from(4)) << 32;
  }
}

// ---- Segments

// The threads of a warp differ in how long a block's codes take, and meet again for its IDCT.
FORAUG_FN void decode_segment(const Decode& decode, const u8* data, u8* scratch, int row, int left,
                              const SharedTables& tables, Ring& ring, Block& block) {
  const SeekHeader& header = decode.header;
  const int per_segment = mcus_per_segment(header), column = decode.first_mcu[X] + left;
  const u64 entry = reinterpret_cast<const u64*>(data + decode.entries)[row * segments_across(header) + column / per_segment];
  RingBits bits(ring, data + decode.jpeg, position_of(entry), decode.jpeg_size);
  Predictors predictors = predictors_of(entry);
  const BlockRow planes = block_row(decode, scratch, row);
  const int luma_blocks = 1 << (header.subsampled[Y] + header.subsampled[X]), blocks = luma_blocks + header.components - 1;
  const int red_table = table_of(header, 2), interval = header.restart_interval;
  int until_restart = interval ? interval - (row * mcus_along(header, X) + column) % interval : -1;
  for (int mcu = left, end = lesser(left + per_segment, decode.mcus[X]); mcu < end; ++mcu) {
#pragma unroll 1
    for (int i = 0; i < blocks; ++i) {
      const int c = greater(i - luma_blocks + 1, 0);
      int predictor = c == 0 ? predictors.luma : c == 1 ? predictors.blue : predictors.red;
      decode_block(tables.components[c == 2 ? red_table : c], tables.slots, bits, predictor, block);
      predictors = {c == 0 ? predictor : predictors.luma, c == 1 ? predictor : predictors.blue,
                    c == 2 ? predictor : predictors.red};
      transform_columns(block, tables.components[c].quantisers);
      transform_rows(block, planes.block(c, mcu, i), planes.stride(c));
    }
    if (--until_restart == 0) {
      bits.restart();
      predictors = Predictors{};
      until_restart = interval;
    }
  }
}

// ---- What `pixel_at` gives, for eight pixels from column `x` of the planes

struct Chroma {
  int at[CONVERTED_AT_ONCE];
};

FORAUG_FN Chroma full_chroma(const u8* plane, int x) {
  const u64 levels = *reinterpret_cast<const u64*>(plane + x);
  Chroma chroma;
  for (int k = 0; k < 8; ++k) chroma.at[k] = add_four(-128, u32(levels >> k / 4 * 32), 1 << k % 4 * 8);
  return chroma;
}

// Each pixel lies between two samples of the near row and two of the far one. Those four make one word, and are weighed
// 9, 3, 3 and 1 in one instruction.
FORAUG_FN Chroma smoothed_chroma(const PlaneRow& row, i64 plane, int x) {
  const u8 *near = row.near_blue + plane + x / 2, *far = row.far_blue + plane + x / 2;
  const int last = row.last_chroma - x / 2, before = x ? -1 : 0;
  // Past the image's edge, its last sample repeats.
  const u32 inside = last > 2 ? 0x3210 : last == 2 ? 0x2210 : last == 1 ? 0x1110 : 0;
  const u32 nears = permute(*reinterpret_cast<const u32*>(near), 0, inside);
  const u32 fars = permute(*reinterpret_cast<const u32*>(far), 0, inside);
  const u32 firsts = permute(nears, fars, 0x5410), lasts = permute(nears, fars, 0x7632);
  const u32 after = permute(near[4], far[4], 0x4400);
  const u32 between[] = {permute(permute(near[before], far[before], 0x4400), firsts, 0x6240), firsts,
                         permute(nears, fars, 0x6521), lasts, permute(lasts, after, last > 3 ? 0x6341 : 0x3311)};
  Chroma chroma;
  for (int k = 0; k < 8; ++k) {
    const int bias = (k % 2 ? row.odd_bias : row.even_bias) - 16 * 128;
    chroma.at[k] = add_four(bias, between[(k + 1) / 2], k % 2 ? 0x01030309 : 0x03010903) >> 4;
  }
  return chroma;
}

FORAUG_FN void convert_eight(const PlaneRow& row, int x, const Chroma& blue, const Chroma& red, Quad* out) {
  const u64 lumas = *reinterpret_cast<const u64*>(row.luma + x);
  for (int half = 0; half < 2; ++half) {
    Quad quad;
    for (int k = 0; k < 4; ++k) {
      const int luma_and_a_half = permute(u32(lumas >> 32 * half), 0x8000, 0x4054 + 0x100 * k);  // times 65,536
      const int own_blue = blue.at[4 * half + k], own_red = red.at[4 * half + k];
      quad.at[k] = clamped_pixel((luma_and_a_half + RED_PER_RED * own_red) >> 16,
                                 (luma_and_a_half + GREEN_PER_BLUE * own_blue + GREEN_PER_RED * own_red) >> 16,
                                 (luma_and_a_half + BLUE_PER_BLUE * own_blue) >> 16, 255);
    }
    out[half] = quad;
  }
}

}  // namespace

// A thread takes a segment from its bits to its levels, so coefficients never leave shared memory.
DECODE_KERNEL(5, decode_segments) {
  __shared__ SharedTables tables;
  __shared__ Ring rings[THREADS];
  __shared__ Block blocks[THREADS];
  const Decode& decode = decodes[2 * blockIdx.y + blockIdx.x % 2];
  const int per_segment = mcus_per_segment(decode.header), across = (decode.mcus[X] + per_segment - 1) / per_segment;
  const int segments = decode.mcus[Y] * across, first = blockIdx.x / 2 * THREADS, thread = thread_in_block();
  if (first < segments) {
    tables.read(decode.header, data + decode.jpeg, decode.jpeg_size);
    for (int i = 0; i < 16; ++i) blocks[thread].half_rows[i] = HalfRow{};
    __syncthreads();
    tables.fill_lookups(decode.header);
    __syncthreads();
    for (int segment = first + thread; segment < segments; segment += gridDim.x / 2 * THREADS)
      decode_segment(decode, data, scratch, decode.first_mcu[Y] + segment / across, segment % across * per_segment, tables,
                     rings[thread], blocks[thread]);
  }
}

// Upsamples the chroma, and converts to opaque Pixels.
DECODE_KERNEL(8, convert_colours) {
  const Decode& decode = decodes[2 * blockIdx.y + blockIdx.x % 2];
  const int height = decode.window_size[Y], pitch = window_pitch(decode), margin = window_margin(decode);
  for (int y = blockIdx.x / 2 * BAND + threadIdx.y * WARP_ROWS + row_in_warp(); y < height; y += gridDim.x / 2 * BAND) {
    const PlaneRow row = plane_row(decode, scratch, y);
    Pixel* out = at<Pixel>(windows, decode.rest) + y * pitch;
    if (row.wide && !row.smooths) {  // an image of up to four columns
      FOR_ROW(x, decode.window_size[X], 1) out[margin + x] = pixel_at(row, x) | 255u << 24;
      continue;
    }
    FOR_ROW(column, pitch, CONVERTED_AT_ONCE) {
      const int x = row.first - margin + column;
      Chroma blue = {}, red = {};
      if (row.wide) blue = smoothed_chroma(row, 0, x), red = smoothed_chroma(row, row.to_red, x);
      else if (row.coloured) blue = full_chroma(row.near_blue, x), red = full_chroma(row.near_blue + row.to_red, x);
      convert_eight(row, x, blue, red, reinterpret_cast<Quad*>(out + column));
    }
  }
}
