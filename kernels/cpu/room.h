// The scratch that the CPU's loops count on, which bind.cpp and bind_jpegs.cpp set aside.
#pragma once
#include "../jpeg.h"

namespace foraug {

constexpr int SOURCE_ROWS = 16;  // are resized horizontally in one go. One more holds a row's alpha

// In Pixels, between two of those rows. Each starts on a cache line, and the loops may run 32 Pixels past its end.
inline i64 source_stride(int width) { return (width + 15) / 16 * 16 + 32; }

constexpr int STREAMS = 4;        // rows of MCUs that are decoded side by side
constexpr int RING_MCU_ROWS = 8;  // those, the two that a row of pixels draws on, and some slack
constexpr int MAX_SEGMENT_BLOCKS = 3 * SEGMENT_WIDTH / 8;

// For one stream's bytes. A damaged one may run past its end by a segment, at up to four bytes a coefficient.
inline i64 stream_room(const Decode& decode) { return decode.jpeg_size + (MAX_SEGMENT_BLOCKS + 1) * 64 * 4; }

// The planes are whole segments wide, so that the IDCT can always write several blocks.
inline Decode in_whole_segments(Decode decode) {
  const int step = mcus_per_segment(decode.header), skipped = decode.first_mcu[X] % step;
  decode.first_mcu[X] -= skipped;
  decode.mcus[X] = (skipped + decode.mcus[X] + step - 1) / step * step;
  return decode;
}

}  // namespace foraug
