#include "window_decoder.h"

#include <cstring>

#ifdef __x86_64__
#include "jpeg_avx2.h"
#endif

namespace foraug {
namespace {

// Reads a copy of the scan without its stuffing and markers, which lets it refill with no branch.
struct PlainBits {
  const u8 *next, *end;
  u64 buffer = 0;
  u32 count = 0;

  PlainBits(const u8* start, const u8* end, int skipped_bits) : next(start), end(end) {
    peek();
    buffer <<= skipped_bits;
    count -= skipped_bits;
  }

  // Returns the buffer as it was, so that the lookup need not wait. A refill leaves at least 56 bits, and a code with
  // its value takes at most 31, so the rest is always enough for a lookup.
  u64 peek() {
    const u64 before = buffer;
    u64 word;
    std::memcpy(&word, next, sizeof word);
    buffer |= __builtin_bswap64(word) >> count;
    next += (count ^ 63) >> 3;
    count |= 56;
    return before;
  }

  // A damaged stream may run past its end, but by no more than one block.
  void start_block() { next = lesser(next, end); }

  void restart() {
    buffer <<= count & 7;
    count &= ~7;
  }
};

struct PortableBlocks {
  static u8* copy_until_255(const u8*& in, const u8* end, u8* out) {
    while (in < end && *in != 255) *out++ = *in++;
    return out;
  }

  static void inverse_dct(short* block, const short* quantisers, u8* out, int stride) {
    foraug::inverse_dct(block, quantisers, out, stride);
  }
};

template <class Blocks>
u8* unstuff(const u8* in, const u8* end, u8* out) {
  while (out = Blocks::copy_until_255(in, end, out), in < end) {
    if (++in == end || *in++ == 0) *out++ = 255;
  }
  return out;
}

// What the IDCT makes of a block that has only its DC value.
void fill_flat(short* block, int quantiser, u8* out, int stride) {
  const u64 levels = u64(clamp(((block[0] * quantiser + 4) >> 3) + 128, 0, 255)) * 0x0101010101010101;
  for (int row = 0; row < 8; ++row) std::memcpy(out + row * stride, &levels, sizeof levels);
}

}  // namespace

WindowDecoder::WindowDecoder(const Decode& decode, const u8* data, u8* scratch, bool avx2, i64& spent)
    : decode(decode), data(data), scratch(scratch), avx2(avx2), spent(spent), mcu_row(decode.first_mcu[Y]) {
  for (int piece = 0; piece < tables.PIECES; ++piece) tables.build(decode.header, data + decode.jpeg, decode.jpeg_size, piece);
}

template <class Blocks>
void WindowDecoder::decode_mcu_row() {
  spent -= nanoseconds();
  const SeekHeader header = decode.header;
  const int across = segments_across(header), per_segment = mcus_per_segment(header);
  const int first = decode.first_mcu[X], count = decode.mcus[X], skipped = first % per_segment;
  const u64* entries = reinterpret_cast<const u64*>(data + decode.entries);
  const u64 entry = entries[mcu_row * across + first / per_segment];

  // The segments of one row follow each other in the scan, so they are read as one.
  const int following = mcu_row * across + (first + count - 1) / per_segment + 1;
  const u32 size = decode.jpeg_size, start = lesser(position_of(entry) / 8, size);
  const u32 end =
      following < mcus_along(header, Y) * across ? clamp(position_of(entries[following]) / 8 + 1, start, size) : size;
  u8* const stream = scratch + decode.rest;
  const u8* stream_end = unstuff<Blocks>(data + decode.jpeg + start, data + decode.jpeg + end, stream);
  PlainBits bits(stream, stream_end + sizeof(u64), position_of(entry) % 8);

  Predictors predictors = predictors_of(entry);
  const int first_in_image = mcu_row * mcus_along(header, X) + first;
  decode_mcus<false>(header, tables, bits, predictors, first_in_image - skipped, skipped, nullptr, [](int, int, int, int) {});
  alignas(32) short block[BLOCK_SLOTS] = {};
  const BlockRow planes = block_row(decode, scratch, mcu_row++);
  decode_mcus<true>(header, tables, bits, predictors, first_in_image, count, block,
                    [&](int component, int mcu, int index, int last) {
                      u8* out = planes.block(component, mcu, index);
                      if (last == END_OF_BLOCK)
                        fill_flat(block, tables.quantisers[component][0], out, planes.stride(component));
                      else Blocks::inverse_dct(block, tables.quantisers[component], out, planes.stride(component));
                    });
  spent += nanoseconds();
}

#ifdef __x86_64__
FORAUG_AVX2 __attribute__((flatten, noinline)) void WindowDecoder::decode_mcu_row_avx2() { decode_mcu_row<Avx2Blocks>(); }
#endif

void WindowDecoder::next_row(Pixel* out) {
  const int y = decode.window_start[Y] + row, width = decode.window_size[X];
  const int last_needed = greater(y >> decode.header.subsampled[Y], far_chroma_row(decode.header, y)) / 8;
  const PlaneRow planes = plane_row(decode, scratch, row++);
#ifdef __x86_64__
  if (avx2) {
    while (mcu_row <= last_needed) decode_mcu_row_avx2();
    return Avx2Blocks::convert_row(planes, out, width);
  }
#endif
  while (mcu_row <= last_needed) decode_mcu_row<PortableBlocks>();
  for (int x = 0; x < width; ++x) out[x] = pixel_at(planes, x);
}

}  // namespace foraug
