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

// The IDCT takes frequencies in the pairs (0, 4), (2, 6), (1, 3) and (5, 7). A block stores each pair of rows
// interleaved, and its columns in that order too, which spares the SIMD version most of its shuffles.
FORAUG_FN int pair_place(int frequency) { return 0x73615240 >> 4 * frequency & 7; }
FORAUG_FN int slot_of(int row, int column) { return pair_place(row) / 2 * 16 + pair_place(column) * 2 + pair_place(row) % 2; }

// One more slot takes the writes that fall past a block's end, so that the decoding loop needs no branch for them.
[[maybe_unused]] constexpr int SPARE_SLOT = 64, BLOCK_SLOTS = 66;
// How far a code moves the zigzag index. A block ends at index 63, or from END_OF_BLOCK on; in between it is damaged.
constexpr int INVALID_CODE = 64, END_OF_BLOCK = 128, ZIGZAG_REACH = 192;

// ---- Huffman tables

struct alignas(4) Code {
  u8 bits;     // of the code and the value after it. 0 in the lookup, for a code that is too long for it
  u8 advance;  // in zigzag order
  u16 mask;    // of the value's bits
};

FORAUG_FN Code code_of(int length, int symbol, bool is_dc) {
  const int run = symbol >> 4, size = symbol & 15;
  Code code = {u8(length + size), u8(is_dc ? 0 : size || run == 15 ? run + 1 : END_OF_BLOCK), u16((1 << size) - 1)};
  return code;
}

template <int LOOKUP_BITS, bool IS_DC>
struct Huffman {
  Code lookup[1 << LOOKUP_BITS];
  // By length: where its codes end, as 16 bits, and what turns one of them into an index of `symbols`.
  int ends[17], to_symbol[17];
  u8 symbols[256];

  // From a JPEG's 16 counts of codes and the symbols after them, of which `available` bytes are in the file.
  FORAUG_METHOD void build(const u8* counts, u32 available) {
    int code = 0, index = 0, filled = 0;
    for (int length = 1; length <= 16; ++length, code *= 2) {
      to_symbol[length] = index - code;
      for (int left = counts[length - 1]; left && index < 256 && code < 1 << length; --left, ++index, ++code) {
        symbols[index] = counts[lesser<u32>(16 + index, available - 1)];
        if (length > LOOKUP_BITS) continue;
        const Code found = code_of(length, symbols[index], IS_DC);
        for (const int end = (code + 1) << (LOOKUP_BITS - length); filled < end; ++filled) lookup[filled] = found;
      }
      ends[length] = code << (16 - length);
    }
    for (; filled < 1 << LOOKUP_BITS; ++filled) lookup[filled] = Code{};
  }

  FORAUG_METHOD Code long_code(int next_16_bits) const {
    int length = LOOKUP_BITS + 1;
    while (length <= 16 && next_16_bits >= ends[length]) ++length;
    if (length > 16) return Code{16, INVALID_CODE, 0};
    return code_of(length, symbols[to_symbol[length] + (next_16_bits >> (16 - length))], IS_DC);
  }

  // Takes one code and its value from the stream.
  template <class Bits>
  FORAUG_METHOD int next(Bits& bits, u32& zigzag_index) const {
    Code code = lookup[bits.peek() >> (64 - LOOKUP_BITS)];
    if (__builtin_expect(code.bits == 0, 0)) code = long_code(int(bits.buffer >> 48));
    const int raw = int(bits.buffer >> (-code.bits & 63)) & code.mask;
    bits.buffer <<= code.bits;
    bits.count -= code.bits;
    zigzag_index += code.advance;
    // A leading 0 bit marks a negative value. Written as a choice, this would become a branch that fails half the time.
    return raw - (code.mask & (2 * raw - code.mask) >> 31);
  }
};

// All that decoding needs of one JPEG's header.
template <int AC_LOOKUP_BITS>
struct Tables {
  static constexpr int PIECES = 7;
  Huffman<AC_LOOKUP_BITS, false> ac[3];
  Huffman<8, true> dc[3];
  short quantisers[3][64];  // by slot
  u8 slots[ZIGZAG_REACH];   // by zigzag index

  // The two chroma components nearly always share their tables, which then take less cache.
  FORAUG_METHOD static int table_of(const SeekHeader& header, int component) {
    return component - (component == 2 && header.dc[1] == header.dc[2] && header.ac[1] == header.ac[2]);
  }

  FORAUG_METHOD void build(const SeekHeader& header, const u8* jpeg, u32 size, int piece) {
    if (piece == PIECES - 1) return build_quantisers(header, jpeg);
    const int component = piece % 3;
    if (component >= header.components || table_of(header, component) != component) return;
    if (piece < 3) ac[component].build(jpeg + header.ac[component], size - header.ac[component]);
    else dc[component].build(jpeg + header.dc[component], size - header.dc[component]);
  }

  FORAUG_METHOD void build_quantisers(const SeekHeader& header, const u8* jpeg) {
    int index = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal)
      for (int step = greater(diagonal - 7, 0); step <= lesser(diagonal, 7); ++step, ++index) {
        const int row = diagonal % 2 ? step : diagonal - step, slot = slots[index] = slot_of(row, diagonal - row);
        for (int c = 0; c < header.components; ++c) quantisers[c][slot] = jpeg[header.quantisers[c] + index];
      }
    for (; index < ZIGZAG_REACH; ++index) slots[index] = SPARE_SLOT;
  }
};

// ---- The entropy-coded stream

// Reads a JPEG's scan as it is stored. It drops the 0 that follows each 255, and restart markers. Past `end` it gives zeros.
struct StuffedBits {
  const u8* jpeg;
  u32 next, end;
  u64 buffer;  // the coming bits, from the top down
  int count;

  FORAUG_METHOD StuffedBits(const u8* jpeg, u32 position, u32 end)
      : jpeg(jpeg), next(position / 8), end(end), buffer(0), count(0) {
    peek();
    buffer <<= position % 8;
    count -= position % 8;
  }

  FORAUG_METHOD u32 byte_at(u32 offset) const { return offset < end ? jpeg[offset] : 0; }

  // Afterwards the buffer holds a whole code with its value.
  FORAUG_METHOD u64 peek() {
    if (count > 32) return buffer;
    if (next + 4 <= end) {
      const u8* in = jpeg + next;
      const u32 word = u32(in[0]) << 24 | in[1] << 16 | in[2] << 8 | in[3];
      const bool has_255 = (~word - 0x01010101) & word & 0x80808080;
      if (!has_255) {
        buffer |= u64(word) << (32 - count);
        count += 32;
        next += 4;
      }
    }
    while (count < 32) {
      const u32 byte = byte_at(next++);
      if (byte == 255 && byte_at(next++) != 0) continue;
      buffer |= u64(byte) << (56 - count);
      count += 8;
    }
    return buffer;
  }

  FORAUG_METHOD void start_block() {}

  // A restart interval ends with padding up to a whole byte.
  FORAUG_METHOD void restart() {
    buffer <<= count % 8;
    count -= count % 8;
  }
};

// Decodes `count` MCUs in turn, the first of which is the image's `first`. With KEEP, each block's coefficients go
// into `block`, and use(component, mcu of this run, block of the MCU's component, last zigzag index) must take them
// and leave zeros.
template <bool KEEP, class Tables, class Bits, class Use>
FORAUG_FN void decode_mcus(const SeekHeader& header, const Tables& tables, Bits& bits, Predictors& predictors, int first,
                           int count, short* block, Use use) {
  const int luma_blocks = 1 << (header.subsampled[Y] + header.subsampled[X]), red_table = tables.table_of(header, 2);
  const int interval = header.restart_interval;
  const bool coloured = header.components == 3;
  int until_restart = interval ? interval - first % interval : -1;
  auto decode_block = [&](int table, int& predictor) {
    bits.start_block();
    u32 index = 0;
    predictor = short(predictor + tables.dc[table].next(bits, index));
    if (KEEP) block[0] = short(predictor);
    while (index < 63) {
      const int value = tables.ac[table].next(bits, index);
      if (KEEP) block[tables.slots[index]] = short(value);
    }
    return int(index);
  };
  for (int mcu = 0; mcu < count; ++mcu) {
    for (int i = 0; i < luma_blocks; ++i) use(0, mcu, i, decode_block(0, predictors.luma));
    if (coloured) {
      use(1, mcu, 0, decode_block(1, predictors.blue));
      use(2, mcu, 0, decode_block(red_table, predictors.red));
    }
    if (--until_restart == 0) {
      bits.restart();
      predictors = Predictors{};
      until_restart = interval;
    }
  }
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

struct Pair {
  short first, second;
};

// Unsigned, so that a damaged block's sums wrap.
FORAUG_FN u32 dot(Pair pair, int first, int second) { return u32(pair.first * first) + u32(pair.second * second); }

// Writes a block's 8×8 levels, and leaves the block zeroed.
[[maybe_unused]] FORAUG_FN void inverse_dct(short* block, const short* quantisers, u8* out, int stride) {
  for (int column = 0; column < 16; column += 2) {
    short* in = block + column;
    const short* steps = quantisers + column;
    auto pair_at = [=](int slot) { return Pair{short(in[slot] * steps[slot]), short(in[slot + 1] * steps[slot + 1])}; };
    auto emit = [=](int row, u32 sum) { in[slot_of(row, 0)] = short(clamp(int(sum) >> COLUMN_SHIFT, -32768, 32767)); };
    const Pair pair04 = pair_at(0), pair26 = pair_at(16), pair13 = pair_at(32), pair57 = pair_at(48);
    FORAUG_IDCT_PASS(dot, emit, pair04, pair26, pair13, pair57, COLUMN_BIAS)
  }
  for (int row = 0; row < 8; ++row) {
    short* in = block + slot_of(row, 0);
    const Pair pair04 = {in[0], in[2]}, pair26 = {in[4], in[6]}, pair13 = {in[8], in[10]}, pair57 = {in[12], in[14]};
    u64 levels = 0;
    auto emit = [&](int x, u32 sum) {
      levels |= u64(clamp(int(sum) >> ROW_SHIFT, 0, 255)) << 8 * x;
      in[2 * x] = 0;
    };
    FORAUG_IDCT_PASS(dot, emit, pair04, pair26, pair13, pair57, ROW_BIAS)
    *reinterpret_cast<u64*>(out + row * stride) = levels;
  }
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
