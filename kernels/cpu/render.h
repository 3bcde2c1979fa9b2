// One sample's way through the CPU back end, which is compiled once for each instruction set.
//
// avx2.cpp and avx512.cpp include this before they switch their instructions on. So all that two files could share at
// link time is included here, and the headers that come after the switch keep their code in an unnamed namespace.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <utility>

#include "../batch_pass.h"
#include "jpeg_tables.h"
#include "room.h"

namespace foraug {

inline i64 nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

// A sample's two JPEGs, for the built-in decoder. With no `decodes`, the job's images are decoded already.
struct Encoded {
  const Decode* decodes;
  const u8* data;
  u8* scratch;
  i64* nanoseconds;  // spent in decoding
};

using Render = void(const Job&, const Stage*, const Encoded&, const u32* masks, u8* scratch, const Output&);
Render render_portable, render_avx2, render_avx512;

// Decodes the first of `decodes` into rows of Pixels that are `row_stride` bytes apart. It may write 31 past the last.
using DecodeWindow = void(const Encoded&, u8* pixels, i64 row_stride);
DecodeWindow decode_portable, decode_avx2, decode_avx512;

using PassOverPair = void(const BatchPass&, int sample);
PassOverPair pass_over_pair_portable, pass_over_pair_avx2, pass_over_pair_avx512;

}  // namespace foraug
