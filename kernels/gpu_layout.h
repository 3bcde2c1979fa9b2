// How planes lie in a GPU's scratch. bind.cpp and bind_jpegs.cpp make the room, and the CUDA kernels rely on it.
#pragma once
#include "maths.h"

namespace foraug {

// A warp resizes four rows in shared memory if they are this short, with the three taps past their end.
constexpr int SHARED_COLUMNS = 512 + 3;

// The colour conversion makes this many pixels at once, from a multiple of it in the image.
constexpr int CONVERTED_AT_ONCE = 8;

FORAUG_FN int round_up(int size, int power_of_two) { return (size + power_of_two - 1) & -power_of_two; }

// Rows of Pixels start at multiples of 16 bytes, so that a thread can load and store four at once.
FORAUG_FN int pixel_pitch(int width) { return round_up(width, 4); }

// Lines of alpha start at multiples of 32 bytes, so that threads which each walk one wait for memory at the same steps.
FORAUG_FN int alpha_pitch(int length) { return round_up(length, 32); }

FORAUG_FN int source_columns(int width) { return width + 3; }

// A decoded window's rows hold whole groups of converted pixels, so some lie before its first column.
FORAUG_FN int window_margin(const Decode& decode) { return decode.window_start[X] % CONVERTED_AT_ONCE; }
FORAUG_FN int window_pitch(const Decode& decode) {
  return round_up(window_margin(decode) + decode.window_size[X], CONVERTED_AT_ONCE);
}

}  // namespace foraug
