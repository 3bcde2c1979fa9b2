// Huffman decoding on the CPU. Each code's place depends on the one before it, so one stream leaves the processor
// waiting for its lookups. This decodes several streams in turn, with no branch for a common code.
#pragma once
#include "render.h"

namespace foraug {
namespace {

// Turns each stream's bits into the coefficients of one segment at a time.
//
// A stream's `place` counts the segment's coefficients in the scan's order, 64 to a block. It alone says which table
// the next code is from and where its value goes. Whatever the bits are, every code moves the place forward.
class SegmentDecoder {
 public:
  static constexpr int PLACES = 64 * MAX_SEGMENT_BLOCKS;

  struct Stream {
    u64 position;  // of the next bit
    u64 place, end;
  };

  // The blocks come in groups, whose slots are interleaved in eights. DC values are still differences.
  alignas(64) short coefficients[STREAMS][PLACES + 32] = {};
  Stream streams[STREAMS];
  const JpegTables tables;

  SegmentDecoder(const SeekHeader& header, const u8* jpeg, u32 size) : tables(header, jpeg, size) {
    for (int lookup = 0; lookup < 2 * header.components; ++lookup)
      if (table_of(header, lookup / 2) == lookup / 2) fill_lookup(lookup * LOOKUP_SIZE, tables.huffman[lookup / 2][lookup % 2]);
    fill(STALLING_LOOKUP, ENTRIES, STALL, 0);
    std::fill_n(lookup_at, 2 * STALLED, STALLING_LOOKUP);
    std::fill_n(slot_before, 2 * STALLED, PLACES);
    for (int stream = 0; stream < STREAMS; ++stream) rest(stream);
  }

  // Says which tables the scan's `block` has, and where its first slot is.
  template <int GROUP>
  void describe_block(int block, int table, int first_slot) {
    table_of_block[block] = table;
    for (int i = 0; i < 64; ++i) {
      lookup_at[64 * block + i] = (2 * table + (i > 0)) * LOOKUP_SIZE;
      slot_before[64 * block + i + 1] = first_slot + (tables.slots[i] & ~7) * GROUP + (tables.slots[i] & 7);
    }
  }

  // A stream whose end is this block's start then stops exactly there, as at the segment's end.
  void allow_stop_at(int block) { lookup_at[64 * block] = STALLING_LOOKUP; }

  short& dc_of(int stream, int block) { return coefficients[stream][slot_before[64 * block + 1]]; }

  // The stream then takes no bits, and never ends.
  void rest(int stream) { streams[stream] = {0, STALLED, 2 * STALLED}; }

  // Decodes until a stream reaches its end, and returns that stream. It may have gone on towards the next stop.
  int run(const u8* bytes) {
    for (;;) {
      const int index = take_short_codes(bytes, std::make_index_sequence<STREAMS>());
      Stream& stream = streams[index];
      stream.place &= STALLED - 1;
      if (stream.place < stream.end) take_any_code(bytes, index);
      if (stream.place >= stream.end) return index;
    }
  }

 private:
  static constexpr int LOOKUP_BITS = 10, LOOKUP_SIZE = 1 << LOOKUP_BITS, STALLING_LOOKUP = 6 * LOOKUP_SIZE;
  static constexpr int ENTRIES = STALLING_LOOKUP + LOOKUP_SIZE;
  static constexpr int MAX_SHORT_BITS = 57 / 3;  // so that one load gives three codes with their values
  // A stream that meets a long code gets this added to its place, where it takes no bits and its values are dropped.
  static constexpr int STALLED = 2048;

  struct Step {
    u8 bits, advance;  // of the code and its value, and of the place
    u16 set_in_place;  // before it advances
  };
  static constexpr Step STALL = {0, 0, STALLED};

  // By the stream's next bits, from a lookup's start. Each field has its own array, which spares an address a code.
  u8 bits_taken[ENTRIES], advances[ENTRIES];
  u16 set_in_place[ENTRIES];
  short to_value[ENTRIES];  // added to the bits of a code and its value, it leaves the value
  u16 lookup_at[2 * STALLED], slot_before[2 * STALLED];
  u8 table_of_block[MAX_SEGMENT_BLOCKS];

  static Step step_of(Code code) {
    return code.advance >= INVALID_CODE ? Step{code.bits, 1, 63} : Step{code.bits, greater<u8>(code.advance, 1), 0};
  }

  void fill(int first, int end, Step step, int offset) {
    for (int i = first; i < end; ++i)
      bits_taken[i] = step.bits, advances[i] = step.advance, set_in_place[i] = step.set_in_place, to_value[i] = short(offset);
  }

  // The lookup also sees the value's first bit, which is 0 for a negative one.
  void fill_lookup(int start, const Huffman& huffman) {
    fill(start, start + LOOKUP_SIZE, STALL, 0);
    huffman.for_each_code(LOOKUP_BITS, [&](int length, int bits, Code code) {
      const int count = LOOKUP_SIZE >> length, first = start + bits * count, offset = -(bits << (code.bits - length));
      if (code.bits > MAX_SHORT_BITS || (code.mask && count == 1)) return;
      fill(first, first + count / 2, step_of(code), offset - code.mask);
      fill(first + count / 2, first + count, step_of(code), offset);
    });
  }

  // At least 57 bits, from the top down.
  static u64 bits_at(const u8* bytes, u64 position) {
    u64 word;
    std::memcpy(&word, bytes + position / 8, sizeof word);
    return __builtin_bswap64(word) << position % 8;
  }

  // Returns a stream that has ended or stalled. It has no inner loops, so that the streams stay in registers.
  template <std::size_t... S>
  __attribute__((noinline, flatten)) int take_short_codes(const u8* bytes, std::index_sequence<S...>) {
    u64 bits[STREAMS], places[] = {streams[S].place...};
    do {
      // A 1 below the stream's bits moves up with them, and so counts how many were taken.
      ((bits[S] = bits_at(bytes, streams[S].position) | 1), ...);
      (take_short_code(bits[S], places[S], S), ...);
      (take_short_code(bits[S], places[S], S), ...);
      (take_short_code(bits[S], places[S], S), ...);
      // There are just enough registers for the bits and the places, so the compiler must leave all else in memory.
      asm volatile("" ::: "memory");
      ((streams[S].position += __builtin_ctzll(bits[S])), ...);
    } while (i64(((places[S] - streams[S].end) & ...)) < 0);
    ((streams[S].place = places[S]), ...);
    return __builtin_ctz((((places[S] >= streams[S].end) << S) | ...));
  }

  void take_short_code(u64& bits, u64& place, int stream) {
    const u64 entry = lookup_at[place] + (bits >> (64 - LOOKUP_BITS)), taken = bits_taken[entry];
    const short value = short((bits >> (-taken & 63)) + to_value[entry]);
    bits <<= taken;
    place = (place | set_in_place[entry]) + advances[entry];
    coefficients[stream][slot_before[place]] = value;
  }

  void take_any_code(const u8* bytes, int index) {
    Stream& stream = streams[index];
    const u64 bits = bits_at(bytes, stream.position);
    const Code code = tables.huffman[table_of_block[stream.place / 64]][stream.place % 64 > 0].code_at(bits);
    const Step step = step_of(code);
    stream.position += step.bits;
    stream.place = (stream.place | step.set_in_place) + step.advance;
    coefficients[index][slot_before[stream.place]] = short(value_at(bits, code));
  }
};

}  // namespace
}  // namespace foraug
