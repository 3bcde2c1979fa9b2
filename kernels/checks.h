// What bind.cpp and bind_jpegs.cpp share.
#pragma once
#include "table.h"

namespace foraug {

constexpr i64 MAX_AREA = 1 << 28;  // of any plane, so that the kernels can index with int

inline bool within(i64 value, i64 low, i64 high) { return low <= value && value <= high; }

// Takes aligned bytes from the scratch at `end`, and returns their offset.
inline i64 take(i64& end, i64 bytes) {
  const i64 start = end;
  end += (bytes + 127) / 128 * 128;
  return start;
}

}  // namespace foraug
