// Reads a whole scan from its start, as packing must before there is a seek table.
#pragma once
#include <algorithm>

#include "jpeg_tables.h"

namespace foraug {

// Reads a JPEG's scan as it is stored. It drops the 0 that follows each 255, and restart markers. Past `end` it gives zeros.
struct StuffedBits {
  const u8* jpeg;
  u32 next, end;
  u64 buffer;  // the coming bits, from the top down
  int count;

  StuffedBits(const u8* jpeg, u32 position, u32 end)
      : jpeg(jpeg), next(position / 8), end(end), buffer(0), count(0) {
    peek();
    buffer <<= position % 8;
    count -= position % 8;
  }

  u32 byte_at(u32 offset) const { return offset < end ? jpeg[offset] : 0; }

  // Afterwards the buffer holds a whole code with its value.
  u64 peek() {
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

  // A restart interval ends with padding up to a whole byte.
  void restart() {
    buffer <<= count % 8;
    count -= count % 8;
  }
};

class BlockReader {
 public:
  const JpegTables tables;

  BlockReader(const SeekHeader& header, const u8* jpeg, u32 size) : tables(header, jpeg, size) {
    for (int c = 0; c < header.components; ++c)
      for (int is_ac = 0; is_ac < 2; ++is_ac)
        tables.huffman[c][is_ac].for_each_code(LOOKUP_BITS, [&](int length, int bits, Code code) {
          std::fill_n(lookups[c][is_ac] + (bits << (LOOKUP_BITS - length)), 1 << (LOOKUP_BITS - length), code);
        });
  }

  // Into a block of zeros with a spare slot. Returns the last zigzag index.
  int read(StuffedBits& bits, int component, int& predictor, short* block) const {
    int index = 0;
    auto next = [&](bool is_ac) {
      Code code = lookups[component][is_ac][bits.peek() >> (64 - LOOKUP_BITS)];
      if (__builtin_expect(code.bits == 0, 0)) code = tables.huffman[component][is_ac].code_at(bits.buffer);
      const int value = value_at(bits.buffer, code);
      bits.buffer <<= code.bits, bits.count -= code.bits, index += code.advance;
      return value;
    };
    predictor = block[0] = short(predictor + next(false));
    while (index < 63) {
      const int value = next(true);
      block[tables.slots[index]] = short(value);
    }
    return index;
  }

 private:
  static constexpr int LOOKUP_BITS = 11;
  Code lookups[3][2][1 << LOOKUP_BITS] = {};  // with 0 bits for a code that is too long
};

}  // namespace foraug
