// What the CPU's decoder and the packer make of a JPEG's header.
#pragma once
#include "../jpeg.h"

namespace foraug {

// The IDCT takes frequencies in the pairs (0, 4), (2, 6), (1, 3) and (5, 7). A block stores each pair of rows
// interleaved, and its columns in that order too, which spares the SIMD version most of its shuffles.
inline int pair_place(int frequency) { return 0x73615240 >> 4 * frequency & 7; }
inline int slot_of(int row, int column) { return pair_place(row) / 2 * 16 + pair_place(column) * 2 + pair_place(row) % 2; }

struct Huffman {
  // By length: where its codes end, as 16 bits, and what turns one of them into an index of `symbols`.
  int ends[17], to_symbol[17];
  u8 symbols[256];
  bool is_dc;

  // From a JPEG's 16 counts of codes and the symbols after them, of which `available` bytes are in the file.
  void read(const u8* counts, u32 available, bool dc) {
    int code = 0, index = 0;
    for (int length = 1; length <= 16; ++length, code *= 2) {
      const int count = lesser<int>(counts[length - 1], lesser(256 - index, (1 << length) - code));
      to_symbol[length] = index - code;
      index += count, code += count;
      ends[length] = code << (16 - length);
    }
    for (int i = 0; i < index; ++i) symbols[i] = counts[lesser<u32>(16 + i, available - 1)];
    is_dc = dc;
  }

  // Calls use(length, the code's own bits, Code) for each code up to that length.
  template <class Use>
  void for_each_code(int longest, Use use) const {
    for (int length = 1, bits = 0; length <= longest; ++length, bits *= 2)
      for (; bits < ends[length] >> (16 - length); ++bits)
        use(length, bits, code_of(length, symbols[to_symbol[length] + bits], is_dc));
  }

  // For a stream's coming bits, from the top down.
  Code code_at(u64 bits) const {
    const int next_16_bits = int(bits >> 48);
    int length = 1;
#pragma GCC unroll 1  // or else it is not vectorised
    for (int i = 1; i <= 16; ++i) length += next_16_bits >= ends[i];
    if (length > 16) return Code{16, INVALID_CODE, 0};
    return code_of(length, symbols[to_symbol[length] + (next_16_bits >> (16 - length))], is_dc);
  }
};

inline int value_at(u64 bits, Code code) {
  const int raw = int(bits >> (64 - code.bits)) & code.mask;
  // A leading 0 bit marks a negative value. Written as a choice, this would become a branch that fails half the time.
  return raw - (code.mask & (2 * raw - code.mask) >> 31);
}

struct JpegTables {
  Huffman huffman[3][2];    // DC and then AC
  short quantisers[3][64];  // by slot
  u8 slots[ZIGZAG_REACH];   // by zigzag index

  JpegTables(const SeekHeader& header, const u8* jpeg, u32 size) {
    for (int c = 0; c < header.components; ++c) {
      huffman[c][0].read(jpeg + header.dc[c], size - header.dc[c], true);
      huffman[c][1].read(jpeg + header.ac[c], size - header.ac[c], false);
    }
    int index = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal)
      for (int step = greater(diagonal - 7, 0); step <= lesser(diagonal, 7); ++step, ++index) {
        const int row = diagonal % 2 ? step : diagonal - step, slot = slots[index] = slot_of(row, diagonal - row);
        for (int c = 0; c < header.components; ++c) quantisers[c][slot] = jpeg[header.quantisers[c] + index];
      }
    for (; index < ZIGZAG_REACH; ++index) slots[index] = SPARE_SLOT;
  }
};

}  // namespace foraug
