// How a GPU's thread gets from a segment's bytes to its blocks of coefficients.
//
// Each code's place depends on the one before, so the time of a batch is that of its longest segment. Hence the loop over
// codes touches only shared memory, and leaves all else to steps that a warp's lanes take together.
#pragma once
#include "gpu_grid.h"
#include "jpeg.h"

namespace foraug {

// ---- Tables, which a block of threads builds in two steps with a barrier between them

// A Code as one word, which takes one load and one register.
struct CodeWord {
  u32 word;

  FORAUG_METHOD static CodeWord of(Code code) { return {u32(code.bits) | code.advance << 8 | u32(code.mask) << 16}; }
  FORAUG_METHOD u32 bits() const { return channel(word, 0); }
  FORAUG_METHOD u32 advance() const { return channel(word, 1); }

  FORAUG_METHOD int value(u32 next_32_bits) const {
    const int mask = word >> 16, raw = bits_from(0, next_32_bits, word) & mask;
    return raw > mask >> 1 ? raw : raw - mask;  // a leading 0 bit marks a negative value
  }
};

// The Huffman of cpu/jpeg_tables.h with a lookup, made by many threads.
template <int LOOKUP_BITS, bool IS_DC>
struct SharedHuffman {
  CodeWord lookup[1 << LOOKUP_BITS];
  int ends[17], to_symbol[17];
  u8 symbols[256];

  // From a JPEG's 16 counts of codes and the symbols after them, of which `available` bytes are in the file.
  FORAUG_METHOD void read(const u8* counts, u32 available, int lane) {
    for (int i = lane; i < 256; i += LANES) symbols[i] = counts[lesser<u32>(16 + i, available - 1)];
    if (lane) return;
    int code = 0, index = 0;
#pragma unroll
    for (int length = 1; length <= 16; ++length, code *= 2) {
      const int count = lesser<int>(counts[length - 1], lesser(256 - index, (1 << length) - code));
      to_symbol[length] = index - code;
      index += count, code += count;
      ends[length] = code << (16 - length);
    }
  }

  FORAUG_METHOD void fill_lookup() {
    for (int i = thread_in_block(); i < 1 << LOOKUP_BITS; i += THREADS)
      lookup[i] = search<1, LOOKUP_BITS>(i << (16 - LOOKUP_BITS), Code{});
  }

  template <int SHORTEST, int LONGEST>
  FORAUG_METHOD CodeWord search(int next_16_bits, Code otherwise) const {
    int length = SHORTEST;
#pragma unroll
    for (int each = SHORTEST; each <= LONGEST; ++each) length += next_16_bits >= ends[each];
    if (length > LONGEST) return CodeWord::of(otherwise);
    return CodeWord::of(code_of(length, symbols[to_symbol[length] + (next_16_bits >> (16 - length))], IS_DC));
  }

  // Finding a code takes both of these. A caller can do other work between them, while the load is under way.
  FORAUG_METHOD CodeWord look_up(u32 next_32_bits) const { return lookup[next_32_bits >> (32 - LOOKUP_BITS)]; }

  FORAUG_METHOD CodeWord or_long_code(CodeWord found, u32 next_32_bits) const {
    return found.word ? found : search<LOOKUP_BITS + 1, 16>(next_32_bits >> 16, Code{16, INVALID_CODE, 0});
  }
};

// Four of a block's values, two to a word.
struct alignas(8) HalfRow {
  u32 pairs[2];
};

struct SharedTables {
  struct Component {
    SharedHuffman<10, false> ac;
    SharedHuffman<8, true> dc;
    // A pair is a word's first and last byte. So one instruction picks either of two coefficients, and scales it.
    HalfRow quantisers[16];
  } components[3];
  u8 slots[ZIGZAG_REACH];  // by zigzag index

  // A warp for each component, and the last for the zigzag.
  FORAUG_METHOD void read(const SeekHeader& header, const u8* jpeg, u32 size) {
    static_assert(WARPS > 3);
    const int c = threadIdx.y, lane = threadIdx.x;
    if (c == WARPS - 1)
      for (int i = lane; i < ZIGZAG_REACH; i += LANES) slots[i < 64 ? zigzag_index(i) : i] = lesser(i, SPARE_SLOT);
    if (c >= header.components) return;
    Component& own = components[c];
    const u8* quantisers = jpeg + header.quantisers[c];
    own.quantisers[lane / 2].pairs[lane % 2] =
        pixel_of(quantisers[zigzag_index(2 * lane)], 0, 0, quantisers[zigzag_index(2 * lane + 1)]);
    own.ac.read(jpeg + header.ac[c], size - header.ac[c], lane);
    own.dc.read(jpeg + header.dc[c], size - header.dc[c], lane);
  }

  FORAUG_METHOD void fill_lookups(const SeekHeader& header) {
    for (int c = 0; c < header.components; ++c)
      if (table_of(header, c) == c) components[c].ac.fill_lookup(), components[c].dc.fill_lookup();
  }

  // The lower half of the zigzag is the upper one, turned about the centre.
  FORAUG_METHOD static int zigzag_index(int slot) {
    int row = slot / 8, column = slot % 8;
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

  // Unstuffs chunks for as long as another is sure to fit.
  FORAUG_METHOD void top_up() {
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
    if ((before ^ position) & 32) current = next, next = after_next;
    after_next = word_at(position + 64);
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
  u32 written = 0;  // bytes
  bool after_255 = false;
  u32 position, limit;  // in bits
  u32 current, next, after_next;  // the words from `position` on

  FORAUG_METHOD u32 word_at(u32 bit) const { return ring[bit / 32 % Ring::WORDS]; }

  FORAUG_METHOD void load_chunk() {
    coming = 0;
    if (chunks_left) coming = *chunks++, --chunks_left;
  }
};

// ---- Blocks

// Coefficients, row by row. One more half row has the spare slot, and keeps the lanes' blocks in different memory banks.
union Block {
  short slots[4 * 17];
  HalfRow half_rows[17];
};

// Into a block of zeros.
FORAUG_FN void decode_block(const SharedTables::Component& tables, const u8* slots, RingBits& bits, int& predictor,
                            Block& block) {
  bits.top_up();
  u32 coming = bits.peek();
  const CodeWord dc = tables.dc.or_long_code(tables.dc.look_up(coming), coming);
  block.slots[0] = short(predictor = short(predictor + dc.value(coming)));
  bits.skip(dc.bits());
  u32 index = 0;
  coming = bits.peek();
  CodeWord found = tables.ac.look_up(coming);
  for (;; bits.top_up()) {
    do {
      const u32 own_bits = coming;
      const CodeWord code = tables.ac.or_long_code(found, own_bits);
      bits.skip(code.bits());
      coming = bits.peek();
      found = tables.ac.look_up(coming);
      index += code.advance();
      block.slots[slots[index]] = short(code.value(own_bits));
    } while (index < 63 && bits.has_code());
    if (index >= 63) return;
  }
}

}  // namespace foraug
