// Goes through a JPEG's scan once, at packing, to note where each segment begins.
#include <algorithm>
#include <memory>

#include "cpu/scan.h"

namespace foraug {
namespace {

// libjpeg's SIMD IDCT adds pairs of 16-bit values, which reach 16 times the length of a block's dequantised
// coefficients. Up to this length nothing overflows, and so it gives what ours does. A block of real pixels has at most
// 1,024, and rounding to the coarsest steps adds less than that again.
constexpr float MAX_BLOCK_LENGTH = 2040.f;

bool is_restart_marker(const u8* bytes) { return bytes[0] == 255 && bytes[1] != 0; }

// Also checks that each restart marker is where libjpeg expects it, since the decoders just drop them.
struct CheckedBits : StuffedBits {
  using StuffedBits::StuffedBits;
  int markers_due = 0, markers_seen = 0;
  bool sound = true;

  // Of the next bit in the JPEG, found by stepping back over the bytes in the buffer.
  u64 position() {
    peek();
    u32 offset = next;
    for (int bytes = (count + 7) / 8; bytes;) {
      const bool pair = byte_at(offset - 2) == 255;
      offset -= 1 + pair;
      bytes -= !pair || byte_at(offset + 1) == 0;
    }
    return 8 * u64(offset) + (8 - count % 8) % 8;
  }

  void restart() {
    if (markers_seen == markers_due) return;  // the last interval has none
    StuffedBits::restart();
    const u32 offset = position() / 8;
    sound &= byte_at(offset - 2) == 255 && byte_at(offset - 1) == 0xd0u + markers_seen++ % 8;
  }
};

bool is_safe_length(short* block, const short* quantisers) {
  float squares[8] = {};  // in lanes, which the compiler vectorises
  for (int start = 0; start < 64; start += 8)
    for (int lane = 0; lane < 8; ++lane) {
      const float coefficient = float(block[start + lane]) * float(quantisers[start + lane]);
      squares[lane] += coefficient * coefficient;
    }
  float sum = 0.f;
  for (float square : squares) sum += square;
  return sum <= MAX_BLOCK_LENGTH * MAX_BLOCK_LENGTH;
}

u64 entry_of(u64 position, const Predictors& predictors) {
  auto field = [](int predictor, int place) {
    return u64(predictor & ((1 << PREDICTOR_BITS) - 1)) << (POSITION_BITS + place * PREDICTOR_BITS);
  };
  return position | field(predictors.luma, 0) | field(predictors.blue, 1) | field(predictors.red, 2);
}

}  // namespace

extern "C" int foraug_count_segments(const SeekHeader* header) { return mcus_along(*header, Y) * segments_across(*header); }

// Fills the entries for the scan from `start` to `end`, in which each 255 is followed by 0 or a restart marker.
// Returns 0 where the decoders might not give libjpeg's pixels.
extern "C" int foraug_find_segments(const SeekHeader* header, const u8* jpeg, u32 start, u32 end, u64* entries) {
  if (end >= 1u << (POSITION_BITS - 3)) return 0;
  if (is_restart_marker(jpeg + end - 2)) end -= 2;  // some cameras close the last interval too
  const auto reader = std::make_unique<BlockReader>(*header, jpeg, end);

  const int rows = mcus_along(*header, Y), columns = mcus_along(*header, X), step = mcus_per_segment(*header);
  CheckedBits bits(jpeg, 8 * start, end);
  bits.markers_due = header->restart_interval ? (rows * columns - 1) / header->restart_interval : 0;
  int markers = 0;
  for (const u8* at = jpeg + start; (at = std::find(at, jpeg + end, 255)) < jpeg + end; ++at) markers += is_restart_marker(at);
  bool sound = markers == bits.markers_due;

  Predictors predictors = {};
  short block[SPARE_SLOT + 1] = {};
  auto check_block = [&](int component, int& predictor) {
    const int last_index = reader->read(bits, component, predictor, block);
    sound &= (last_index == 63 || last_index >= END_OF_BLOCK) && is_safe_length(block, reader->tables.quantisers[component]);
    std::fill_n(block, 64, 0);
  };
  auto check_mcu = [&](int mcu) {
    for (int i = 0; i < 1 << (header->subsampled[Y] + header->subsampled[X]); ++i) check_block(0, predictors.luma);
    if (header->components == 3) check_block(1, predictors.blue), check_block(2, predictors.red);
    if (header->restart_interval && (mcu + 1) % header->restart_interval == 0) bits.restart(), predictors = {};
  };
  for (int row = 0; row < rows; ++row)
    for (int column = 0; column < columns; column += step) {
      const Predictors stored = predictors_of(*entries++ = entry_of(bits.position(), predictors));
      sound &= stored.luma == predictors.luma && stored.blue == predictors.blue && stored.red == predictors.red;
      for (int x = column; x < lesser(column + step, columns); ++x) check_mcu(row * columns + x);
      if (!sound || !bits.sound || bits.position() > 8 * u64(end)) return 0;
    }
  return 1;
}

}  // namespace foraug
