// The built-in decoder on the CPU.
#pragma once
#include <chrono>

#include "jpeg.h"

namespace foraug {

inline i64 nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

constexpr int RING_MCU_ROWS = 2;     // a row of pixels draws on no more
constexpr int STREAM_PADDING = 320;  // the longest block, and a vector
constexpr int ROW_PADDING = 16;      // Pixels that `next_row` may write past a row's end

// Gives the rows of one JPEG's window from the top down. It decodes a row of MCUs only when it is first needed, so
// the levels go from the IDCT to the resize without leaving the cache.
class WindowDecoder {
 public:
  WindowDecoder(const Decode& decode, const u8* data, u8* scratch, bool avx2, i64& spent);
  void next_row(Pixel* out);

 private:
  template <class Blocks>
  void decode_mcu_row();
  void decode_mcu_row_avx2();

  const Decode& decode;
  const u8* const data;
  u8* const scratch;
  const bool avx2;
  i64& spent;
  int row = 0, mcu_row;
  Tables<10> tables;
};

}  // namespace foraug
