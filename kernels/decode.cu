// The built-in decoder on a GPU: two kernels take a batch from its JPEGs' bytes to the windows that foraug.cu reads.
//
// blockIdx.y is the sample. Even blocks take its background, and odd ones its foreground.
// As in foraug.cu, a kernel with a barrier must not `return`.
#include "foraug.cu"
#include "jpeg.h"

// dali_foraug/backends/launches.py launches with this. A typical window has fewer segments than these have threads.
constexpr int SEGMENT_WARPS = 4;

#define DECODE_KERNEL(name) \
  KERNEL_LINKAGE(THREADS) void name(const Decode* __restrict__ decodes, const u8* __restrict__ data, u8* scratch)

// A thread takes a segment from its bits to its levels. The threads of a warp differ in how long a block's codes
// take, and meet again for its IDCT. So coefficients never leave shared memory.
DECODE_KERNEL(decode_segments) {
  constexpr int SEGMENTS = SEGMENT_WARPS * LANES;
  __shared__ Tables<9> tables;
  __shared__ short blocks[SEGMENTS][BLOCK_SLOTS];  // an odd number of words each, so that lanes meet in no memory bank
  const Decode& decode = decodes[2 * blockIdx.y + blockIdx.x % 2];
  const SeekHeader& header = decode.header;
  const u8* jpeg = data + decode.jpeg;
  const int per_segment = mcus_per_segment(header), across = (decode.mcus[X] + per_segment - 1) / per_segment;
  const int segments = decode.mcus[Y] * across, first = blockIdx.x / 2 * SEGMENTS, thread = threadIdx.y * LANES + threadIdx.x;
  if (first < segments) {
    const int piece = threadIdx.x * SEGMENT_WARPS + threadIdx.y;  // in different warps, which run side by side
    if (piece < tables.PIECES) tables.build(header, jpeg, decode.jpeg_size, piece);
    short* block = blocks[thread];
    for (int slot = 0; slot < BLOCK_SLOTS; ++slot) block[slot] = 0;
    __syncthreads();
    for (int segment = first + thread; segment < segments; segment += gridDim.x / 2 * SEGMENTS) {
      const int row = decode.first_mcu[Y] + segment / across, left = segment % across * per_segment;
      const int column = decode.first_mcu[X] + left;
      const u64 entry =
          reinterpret_cast<const u64*>(data + decode.entries)[row * segments_across(header) + column / per_segment];
      StuffedBits bits(jpeg, position_of(entry), decode.jpeg_size);
      Predictors predictors = predictors_of(entry);
      const BlockRow planes = block_row(decode, scratch, row);
      decode_mcus<true>(header, tables, bits, predictors, row * mcus_along(header, X) + column,
                        lesser(per_segment, decode.mcus[X] - left), block, [&](int component, int mcu, int index, int) {
                          inverse_dct(block, tables.quantisers[component], planes.block(component, left + mcu, index),
                                      planes.stride(component));
                        });
    }
  }
}

// Upsamples the chroma, and converts to RGB.
DECODE_KERNEL(convert_colours) {
  const Decode& decode = decodes[2 * blockIdx.y + blockIdx.x % 2];
  const int height = decode.window_size[Y], width = decode.window_size[X];
  for (int y = blockIdx.x / 2 * BAND + threadIdx.y; y < height; y += gridDim.x / 2 * BAND) {
    const PlaneRow row = plane_row(decode, scratch, y);
    Pixel* out = at<Pixel>(scratch, decode.rest) + y * width;
    FOR_ROW(x, width) out[x] = pixel_at(row, x);
  }
}
