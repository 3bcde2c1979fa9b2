// The JPEG decoder's maths, for both back ends and for the packer. Its bytes are those of libjpeg's accurate path.
//
// A seek table says where each segment, 64 pixels of one row of MCUs, begins. So a window needs only the segments
// that it touches, in any order. No content of the JPEG or the table can take these functions out of bounds, once
// bind_jpegs.cpp has checked the header.
#pragma once
#include "maths.h"

namespace foraug {

// ---- The seek table

constexpr int SEGMENT_WIDTH = 64, POSITION_BITS = 31, PREDICTOR_BITS = 11;

// The last DC value of each component, from which the next one is coded as a difference.
struct Predictors {
  int luma, blue, red;
};

// An entry holds the segment's bit position in the JPEG, and above that the three signed predictors.
FORAUG_FN u32 position_of(u64 entry) { return u32(entry) & ((1u << POSITION_BITS) - 1); }

FORAUG_FN int predictor_of(u64 entry, int component) {
  return int(i64(entry << (2 - component) * PREDICTOR_BITS) >> (64 - PREDICTOR_BITS));
}

FORAUG_FN Predictors predictors_of(u64 entry) {
  Predictors predictors = {predictor_of(entry, 0), predictor_of(entry, 1), predictor_of(entry, 2)};
  return predictors;
}

// An MCU is 8 << subsampled[axis] pixels long.
FORAUG_FN int mcus_along(const SeekHeader& header, int axis) {
  return ((header.size[axis] - 1) >> (3 + header.subsampled[axis])) + 1;
}
FORAUG_FN int mcus_per_segment(const SeekHeader& header) { return SEGMENT_WIDTH / 8 >> header.subsampled[X]; }
FORAUG_FN int segments_across(const SeekHeader& header) { return (header.size[X] - 1) / SEGMENT_WIDTH + 1; }

// ---- Blocks of coefficients

// One more slot takes the writes that fall past a block's end, so that the decoding loop needs no branch for them.
constexpr int SPARE_SLOT = 64;
// How far a code moves the zigzag index. A block ends at index 63, or from END_OF_BLOCK on; in between it is damaged.
constexpr int INVALID_CODE = 64, END_OF_BLOCK = 128, ZIGZAG_REACH = 192;

// ---- Huffman tables

struct alignas(4) Code {
  u8 bits;     // of the code and the value after it
  u8 advance;  // in zigzag order
  u16 mask;    // of the value's bits
};

FORAUG_FN Code code_of(int length, int symbol, bool is_dc) {
  const int run = symbol >> 4, size = symbol & 15;
  Code code = {u8(length + size), u8(is_dc ? 0 : size || run == 15 ? run + 1 : END_OF_BLOCK), u16((1 << size) - 1)};
  return code;
}

// The two chroma components nearly always share their tables, which then take less cache.
FORAUG_FN int table_of(const SeekHeader& header, int component) {
  return component - (component == 2 && header.dc[1] == header.dc[2] && header.ac[1] == header.ac[2]);
}

// ---- The inverse DCT

constexpr int COLUMN_SHIFT = 11, ROW_SHIFT = 18;
constexpr int COLUMN_BIAS = 1 << (COLUMN_SHIFT - 1), ROW_BIAS = (128 << ROW_SHIFT) + (1 << (ROW_SHIFT - 1));

// One pass of libjpeg's 13-bit integer IDCT, multiplied out. The macro serves scalars and vectors alike:
// DOT(pair, a, b) weighs a pair of frequencies, and EMIT(i, sum) takes the output at i.
#define FORAUG_IDCT_PASS(DOT, EMIT, pair04, pair26, pair13, pair57, bias)                                      \
  {                                                                                                            \
    const auto sum04 = DOT(pair04, 8192, 8192) + bias, difference04 = DOT(pair04, 8192, -8192) + bias;         \
    const auto outer26 = DOT(pair26, 10703, 4433), inner26 = DOT(pair26, 4433, -10704);                        \
    const auto even0 = sum04 + outer26, odd0 = DOT(pair13, 11363, 9633) + DOT(pair57, 6437, 2260);             \
    const auto even1 = difference04 + inner26, odd1 = DOT(pair13, 9633, -2259) + DOT(pair57, -11362, -6436);   \
    const auto even2 = difference04 - inner26, odd2 = DOT(pair13, 6437, -11362) + DOT(pair57, 2261, 9633);     \
    const auto even3 = sum04 - outer26, odd3 = DOT(pair13, 2260, -6436) + DOT(pair57, 9633, -11363);           \
    EMIT(0, even0 + odd0), EMIT(1, even1 + odd1), EMIT(2, even2 + odd2), EMIT(3, even3 + odd3);                \
    EMIT(4, even3 - odd3), EMIT(5, even2 - odd2), EMIT(6, even1 - odd1), EMIT(7, even0 - odd0);                \
  }

// ---- From planes to pixels

// One row of MCUs in the planes, which hold the MCUs that a Decode names.
struct BlockRow {
  u8 *luma, *blue, *red;
  int luma_stride, chroma_stride, wide;

  FORAUG_METHOD int stride(int component) const { return component ? chroma_stride : luma_stride; }

  FORAUG_METHOD u8* block(int component, int mcu, int index) const {
    if (component) return (component == 1 ? blue : red) + 8 * mcu;
    return luma + 8 * ((mcu << wide) + (index & wide) + (index >> wide) * luma_stride);
  }
};

FORAUG_FN BlockRow block_row(const Decode& decode, u8* scratch, int mcu_row) {
  const int wide = decode.header.subsampled[X], stride = 8 * decode.mcus[X];
  const i64 chroma = i64((mcu_row - decode.first_mcu[Y]) & decode.ring_mask) * 8 * stride;
  BlockRow row = {scratch + decode.planes[0] + (chroma << (wide + decode.header.subsampled[Y])),
                  scratch + decode.planes[1] + chroma, scratch + decode.planes[2] + chroma, stride << wide, stride, wide};
  return row;
}

// libjpeg smooths subsampled chroma with a triangle filter, unless it is only one or two samples wide.
FORAUG_FN bool smooths_chroma(const SeekHeader& header) { return header.subsampled[X] && header.size[X] > 4; }

// The second row of chroma that an image's row takes a quarter from. It is the row's own where there is no other.
FORAUG_FN int far_chroma_row(const SeekHeader& header, int y) {
  if (!header.subsampled[Y] || !smooths_chroma(header)) return y >> header.subsampled[Y];
  return clamp(y / 2 + (y % 2 ? 1 : -1), 0, (header.size[Y] - 1) / 2);
}

// What makes one row of pixels. Columns count from the planes' left edge, and red lies `to_red` after blue.
struct PlaneRow {
  const u8 *luma, *near_blue, *far_blue;
  i64 to_red;
  int first;                     // the window's first column
  int last_chroma;               // the last chroma sample of the image
  int even_bias, odd_bias;       // libjpeg rounds alternate columns differently
  bool coloured, wide, smooths;
};

FORAUG_FN PlaneRow plane_row(const Decode& decode, u8* scratch, int window_row) {
  const SeekHeader& header = decode.header;
  const int y = decode.window_start[Y] + window_row, tall = header.subsampled[Y], wide = header.subsampled[X];
  const int near = y >> tall, far = far_chroma_row(header, y), left = decode.first_mcu[X] * 8 << wide;
  const BlockRow own = block_row(decode, scratch, near / 8), other = block_row(decode, scratch, far / 8);
  PlaneRow row = {own.luma + y % (8 << tall) * own.luma_stride,
                  own.blue + near % 8 * own.chroma_stride,
                  other.blue + far % 8 * own.chroma_stride,
                  own.red - own.blue,
                  decode.window_start[X] - left,
                  (header.size[X] - 1 - left) >> wide,
                  tall ? 8 : 4,
                  tall ? 7 : 8,
                  header.components == 3,
                  bool(wide),
                  smooths_chroma(header)};
  return row;
}

FORAUG_FN int chroma_at(const PlaneRow& row, i64 plane, int x) {
  const u8 *near = row.near_blue + plane, *far = row.far_blue + plane;
  if (!row.smooths) return near[x >> row.wide] - 128;
  const int own = x / 2, other = clamp(own + (x % 2 ? 1 : -1), 0, row.last_chroma);
  return ((9 * near[own] + 3 * (near[other] + far[own]) + far[other] + (x % 2 ? row.odd_bias : row.even_bias)) >> 4) - 128;
}

// What a level of chroma adds to a channel, times 65,536.
constexpr int RED_PER_RED = 91881, GREEN_PER_BLUE = -22554, GREEN_PER_RED = -46802, BLUE_PER_BLUE = 116130;

FORAUG_FN Pixel pixel_at(const PlaneRow& row, int window_column) {
  const int x = row.first + window_column, luma = row.luma[x];
  if (!row.coloured) return luma * 0x010101;
  const int blue = chroma_at(row, 0, x), red = chroma_at(row, row.to_red, x);
  auto level = [=](int offset) { return clamp(luma + ((offset + 32768) >> 16), 0, 255); };
  return pixel_of(level(RED_PER_RED * red), level(GREEN_PER_BLUE * blue + GREEN_PER_RED * red), level(BLUE_PER_BLUE * blue), 0);
}

}  // namespace foraug
