// How a GPU's thread gets from a segment's bytes to its blocks of coefficients.
//
// Each code's place depends on the one before, so the time of a batch is that of its longest segment. Hence the loop over
// codes touches only shared memory, and leaves all else to steps that a warp's lanes take together.
#pragma once
#include "gpu_grid.h"
#include "jpeg.h"

namespace foraug {

// ---- Tables, which a block of threads builds in two steps with a barrier between them

template <int LOOKUP_BITS, bool IS_DC>
struct SharedHuffman : Huffman<LOOKUP_BITS, IS_DC> {
  // From a JPEG's 16 counts of codes and the symbols after them, of which `available` bytes are in the file.
  FORAUG_METHOD void read(const u8* counts, u32 available, int lane) {
    for (int i = lane; i < 256; i += LANES) this->symbols[i] = counts[lesser<u32>(16 + i, available - 1)];
    if (lane) return;
    int code = 0, index = 0;
#pragma unroll
    for (int length = 1; length <= 16; ++length, code *= 2) {
      const int count = lesser<int>(counts[length - 1], lesser(256 - index, (1 << length) - code));
      this->to_symbol[length] = index - code;
      index += count, code += count;
      this->ends[length] = code << (16 - length);
    }
  }

  FORAUG_METHOD void fill_lookup(int thread) {
    for (int i = thread; i < 1 << LOOKUP_BITS; i += THREADS) this->lookup[i] = search<1, LOOKUP_BITS>(i << (16 - LOOKUP_BITS), Code{});
  }

  template <int SHORTEST, int LONGEST>
  FORAUG_METHOD Code search(int next_16_bits, Code otherwise) const {
    int length = SHORTEST;
#pragma unroll
    for (int each = SHORTEST; each <= LONGEST; ++each) length += next_16_bits >= this->ends[each];
    if (length > LONGEST) return otherwise;
    return code_of(length, this->symbols[this->to_symbol[length] + (next_16_bits >> (16 - length))], IS_DC);
  }

  FORAUG_METHOD Code code_at(u32 next_32_bits) const {
    const Code code = this->lookup[next_32_bits >> (32 - LOOKUP_BITS)];
    if (__builtin_expect(code.bits != 0, 1)) return code;
    return search<LOOKUP_BITS + 1, 16>(next_32_bits >> 16, Code{16, INVALID_CODE, 0});
  }
};

// Where a coefficient goes in its block, row by row, and what it is multiplied by.
struct alignas(4) Place {
  u16 slot, quantiser;
};

struct SharedTables {
  struct Component {
    SharedHuffman<10, false> ac;
    SharedHuffman<8, true> dc;
    Place places[SPARE_SLOT + 1];  // by zigzag index
  } components[3];

  // The two chroma components nearly always share their Huffman tables, which are then built once.
  FORAUG_METHOD static int table_of(const SeekHeader& header, int c) { return Tables<10>::table_of(header, c); }

  FORAUG_METHOD void read(const SeekHeader& header, const u8* jpeg, u32 size) {
    const int c = threadIdx.y, lane = threadIdx.x;
    if (c >= header.components) return;
    Component& own = components[c];
    for (int slot = lane; slot < 64; slot += LANES) {
      const int index = zigzag_index(slot / 8, slot % 8);
      own.places[index] = Place{u16(slot), jpeg[header.quantisers[c] + index]};
    }
    if (lane == 0) own.places[SPARE_SLOT] = Place{SPARE_SLOT, 0};
    own.ac.read(jpeg + header.ac[c], size - header.ac[c], lane);
    own.dc.read(jpeg + header.dc[c], size - header.dc[c], lane);
  }

  FORAUG_METHOD void fill_lookups(const SeekHeader& header) {
    for (int c = 0; c < header.components; ++c)
      if (table_of(header, c) == c) components[c].ac.fill_lookup(thread_in_block()), components[c].dc.fill_lookup(thread_in_block());
  }

  // The lower half of the zigzag is the upper one, turned about the centre.
  FORAUG_METHOD static int zigzag_index(int row, int column) {
    const bool lower = row + column > 7;
    if (lower) row = 7 - row, column = 7 - column;
    const int diagonal = row + column, index = diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? row : column);
    return lower ? 63 - index : index;
  }
};

// ---- The entropy-coded stream

// A thread's coming bytes, without the 0 that follows each 255 and without restart markers.
struct Ring {
  static constexpr u32 WORDS = 16, BYTES = 4 * WORDS;
  u32 words[WORDS + 1];  // an odd number, so that lanes meet in no memory bank
};

// Reads a scan through a Ring. It loads aligned chunks of eight bytes, and past the last that the JPEG touches gives zeros.
class RingBits {
 public:
  FORAUG_METHOD RingBits(Ring& ring, const u8* jpeg, u32 start, u32 size) : ring(ring.words) {
    const u64 first = reinterpret_cast<u64>(jpeg) + start / 8;
    const u32 skipped = first % 8;
    chunks = reinterpret_cast<const u64*>(jpeg + start / 8 - skipped);
    chunks_left = start / 8 < size ? (size - start / 8 + skipped + 7) / 8 : 0;
    load_chunk();
    coming &= ~0ull << 8 * skipped;  // a 255 before the start would take the first byte with it
    position = 8 * skipped + start % 8;
    top_up();
    current = word_at(position), next = word_at(position + 32), after_next = word_at(position + 64);
  }

  // Whether there is enough in the ring to take a code and a restart's padding.
  FORAUG_METHOD bool has_code() const { return int(limit - position) > 0; }

  FORAUG_METHOD void top_up() {
    // One more byte may be written than is kept.
    while (int(8 * written - position) < 8 * int(Ring::BYTES - 8)) {
      const u64 chunk = coming;
      load_chunk();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const u32 byte = u8(chunk >> 8 * i);
        if (!after_255) reinterpret_cast<u8*>(ring)[(written ^ 3) % Ring::BYTES] = byte;  // first bytes go to a word's top
        written += after_255 ? -int(byte != 0) : 1;
        after_255 = !after_255 && byte == 255;
      }
    }
    limit = 8 * (written - MARGIN);
  }

  FORAUG_METHOD u32 peek() const { return bits_from(current, next, position); }

  // Fewer than 32 bits.
  FORAUG_METHOD void skip(u32 count) {
    const u32 before = position;
    position += count;
    if ((before ^ position) & 32) current = next, next = after_next, after_next = word_at(position + 64);
  }

  // A restart interval ends with padding up to a whole byte.
  FORAUG_METHOD void restart() { skip(-position % 8); }

 private:
  // A code and padding take up to 5 bytes, the three words in registers 12, and the last byte may yet prove a marker's.
  static constexpr u32 MARGIN = 5 + 12 + 1;
  u32* const ring;
  const u64* chunks;
  u32 chunks_left;
  u64 coming;  // loaded a chunk early, so that it has time to arrive
  u32 written = 0;
  bool after_255 = false;
  u32 position, limit;  // in bits
  u32 current, next, after_next;

  FORAUG_METHOD u32 word_at(u32 bit) const { return ring[bit / 32 % Ring::WORDS]; }

  FORAUG_METHOD void load_chunk() {
    coming = 0;
    if (chunks_left) coming = *chunks++, --chunks_left;
  }
};

// ---- Blocks

// Dequantised coefficients, row by row. The ninth row has the spare slot, and keeps the lanes' rows in different banks.
union Block {
  short slots[9 * 8];
  Quad rows[9];
};

// Takes one code and its value from the stream.
template <class Table>
FORAUG_FN int next_value(const Table& table, RingBits& bits, u32& zigzag_index) {
  const u32 coming = bits.peek();
  const Code code = table.code_at(coming);
  bits.skip(code.bits);
  zigzag_index += code.advance;
  const int raw = bits_from(0, coming, code.bits) & code.mask;
  return 2 * raw > code.mask ? raw : raw - code.mask;  // a leading 0 bit marks a negative value
}

// Into a block of zeros.
FORAUG_FN void decode_block(const SharedTables::Component& codes, const Place* places, RingBits& bits, int& predictor,
                            Block& block) {
  u32 index = 0;
  bits.top_up();
  predictor = short(predictor + next_value(codes.dc, bits, index));
  block.slots[0] = short(predictor * places[0].quantiser);
  for (;; bits.top_up()) {
    do {
      const int value = next_value(codes.ac, bits, index);
      const Place place = places[lesser<u32>(index, SPARE_SLOT)];
      block.slots[place.slot] = short(value * place.quantiser);
    } while (index < 63 && bits.has_code());
    if (index >= 63) return;
  }
}

}  // namespace foraug
