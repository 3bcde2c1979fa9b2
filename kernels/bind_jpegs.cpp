// Joins JPEGs to their seek tables and lays out the decoder's scratch, for both back ends.
// Every bound that jpeg.h relies on is checked here. Only the tables' headers are read.
#include <cstring>

#include "checks.h"
#include "cpu/room.h"
#include "gpu_layout.h"
#include "jpeg.h"

namespace foraug {
namespace {

bool lies_in_data(const Jpeg& jpeg, i64 data_bytes) {
  return within(jpeg.size, 1, 1 << (POSITION_BITS - 3)) && within(jpeg.offset, 0, data_bytes - jpeg.size) &&
         within(jpeg.table_size, sizeof(SeekHeader), data_bytes) &&
         within(jpeg.table_start, 0, data_bytes - jpeg.offset - jpeg.table_size) &&
         (jpeg.offset + jpeg.table_start) % sizeof(u64) == 0;
}

bool describes(const SeekHeader& header, const Jpeg& jpeg) {
  const bool coloured = header.components == 3;
  if (!(coloured || header.components == 1) || header.subsampled[X] > coloured) return false;
  if (header.subsampled[Y] > header.subsampled[X]) return false;
  for (int a = Y; a <= X; ++a)
    if (header.size[a] != jpeg.image_size[a] || !within(jpeg.window_size[a], 1, header.size[a]) ||
        !within(jpeg.window_start[a], 0, header.size[a] - jpeg.window_size[a]))
      return false;
  for (int c = 0; c < header.components; ++c)
    if (header.quantisers[c] > jpeg.size - 64 || header.dc[c] > jpeg.size - 16 || header.ac[c] > jpeg.size - 16) return false;
  const i64 segments = mcus_along(header, Y) * segments_across(header);
  return i64(sizeof header + segments * sizeof(u64)) <= jpeg.table_size && i64(header.size[Y]) * header.size[X] <= MAX_AREA;
}

void choose_mcus(Decode& decode, bool whole_segments) {
  const SeekHeader& header = decode.header;
  for (int a = Y; a <= X; ++a) {
    const int margin = header.subsampled[a], shift = 3 + header.subsampled[a];  // smoothing sees one pixel further
    int first = greater(decode.window_start[a] - margin, 0) >> shift;
    const int last = lesser(decode.window_start[a] + decode.window_size[a] - 1 + margin, header.size[a] - 1) >> shift;
    if (a == X && whole_segments) first -= first % mcus_per_segment(header);
    decode.first_mcu[a] = first;
    decode.mcus[a] = last - first + 1;
  }
}

void lay_out(Decode& decode, bool one_at_a_time, i64& end, i64& windows_end) {
  const SeekHeader& header = decode.header;
  decode.ring_mask = one_at_a_time ? RING_MCU_ROWS - 1 : -1;
  const i64 chroma = 64LL * (one_at_a_time ? RING_MCU_ROWS * in_whole_segments(decode).mcus[X] : decode.mcus[Y] * decode.mcus[X]);
  decode.planes[0] = decode.planes[1] = decode.planes[2] = take(end, chroma << (header.subsampled[Y] + header.subsampled[X]));
  for (int c = 1; c < header.components; ++c) decode.planes[c] = take(end, chroma);
  if (one_at_a_time) {
    decode.rest = take(end, STREAMS * stream_room(decode));  // after the planes, which the SIMD loops read a little past
  } else {
    take(end, 1);  // `smoothed_chroma` reads one byte past them
    decode.rest = take(windows_end, i64(decode.window_size[Y]) * window_pitch(decode) * sizeof(Pixel));
  }
}

}  // namespace

// `jpegs` and `decodes` hold a background and a foreground for each sample. `images` gets all backgrounds and then all
// foregrounds, with offsets for addresses. Returns the first JPEG that is unsound, or -1.
// On a GPU the windows have `window_bytes` of their own, so that the scratch is free once they are made.
// With `one_at_a_time`, as on the CPU, all decodes share one scratch, and rows are made as they are wanted.
extern "C" int foraug_bind_jpegs(const Jpeg* jpegs, int samples, const u8* data, i64 data_bytes, int one_at_a_time,
                                 Decode* decodes, Image* images, i64* scratch_bytes, i64* window_bytes) {
  *scratch_bytes = *window_bytes = 0;
  // The headers lie far apart, and one at a time each would wait for memory.
  for (int i = 0; i < 2 * samples; ++i)
    if (lies_in_data(jpegs[i], data_bytes)) __builtin_prefetch(data + jpegs[i].offset + jpegs[i].table_start);
  for (int i = 0; i < 2 * samples; ++i) {
    const Jpeg& jpeg = jpegs[i];
    Decode& decode = decodes[i] = {};
    Image& image = images[i % 2 * samples + i / 2] = {};
    if (jpeg.size == 0) continue;
    if (!lies_in_data(jpeg, data_bytes)) return i;
    std::memcpy(&decode.header, data + jpeg.offset + jpeg.table_start, sizeof(SeekHeader));
    if (!describes(decode.header, jpeg)) return i;
    decode.jpeg = jpeg.offset;
    decode.jpeg_size = jpeg.size;
    decode.entries = jpeg.offset + jpeg.table_start + sizeof(SeekHeader);
    for (int a = Y; a <= X; ++a) {
      decode.window_start[a] = jpeg.window_start[a];
      decode.window_size[a] = jpeg.window_size[a];
    }
    choose_mcus(decode, !one_at_a_time);
    i64 end = one_at_a_time ? 0 : *scratch_bytes;
    lay_out(decode, one_at_a_time, end, *window_bytes);
    *scratch_bytes = greater(*scratch_bytes, end);
    const int height = jpeg.window_size[Y], width = jpeg.window_size[X];
    image = {reinterpret_cast<const u8*>(decode.rest), i64(width * sizeof(Pixel)), sizeof(Pixel), 1, height, width, 3, 0};
    if (!one_at_a_time) {  // a GPU makes opaque Pixels, in rows with margins
      image.data = reinterpret_cast<const u8*>(decode.rest + window_margin(decode) * sizeof(Pixel));
      image.row_stride = window_pitch(decode) * sizeof(Pixel);
      image.channels = 4;
    }
  }
  return -1;
}

extern "C" int foraug_decode_size() { return sizeof(Decode); }

}  // namespace foraug
