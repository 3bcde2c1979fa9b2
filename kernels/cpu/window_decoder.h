// The built-in decoder on the CPU.
#pragma once
#include "huffman.h"

namespace foraug {
namespace {

// Gives the rows of one JPEG's window from the top down. It decodes only a few rows of MCUs ahead, so the levels go
// from the IDCT to the resize without leaving the cache. `Blocks` supplies the hand-vectorised loops.
template <class Blocks>
class WindowDecoder {
 public:
  WindowDecoder(const Decode& window, const Encoded& encoded)
      : decode(in_whole_segments(window)), header(decode.header), encoded(encoded), jpeg(encoded.data + decode.jpeg),
        bytes(encoded.scratch + decode.rest), end_mcu(window.first_mcu[X] + window.mcus[X]),
        per_segment(mcus_per_segment(header)), luma_blocks(1 << (header.subsampled[Y] + header.subsampled[X])),
        mcu_blocks(luma_blocks + header.components - 1), next_mcu_row(decode.first_mcu[Y]), ready_rows(next_mcu_row),
        segments(header, jpeg, decode.jpeg_size) {
    // A segment's blocks are kept plane by plane and row by row, so that each group lies side by side in its plane.
    const int wide = header.subsampled[X];
    for (int mcu = 0; mcu < per_segment; ++mcu)
      for (int i = 0; i < mcu_blocks; ++i) {
        const int component = greater(i - luma_blocks + 1, 0);
        const int kept = component ? i * per_segment + mcu : (i >> wide) * 8 + (mcu << wide) + (i & wide);
        segments.template describe_block<GROUP>(mcu * mcu_blocks + i, table_of(header, component),
                                                kept / GROUP * GROUP * 64 + kept % GROUP * 8);
      }
    if (header.restart_interval)
      for (int mcu = 1; mcu < per_segment; ++mcu) segments.allow_stop_at(mcu * mcu_blocks);
  }

  // May write up to 31 Pixels past the row's end.
  void next_row(Pixel* out) {
    const int y = decode.window_start[Y] + row;
    const int last_needed = greater(y >> header.subsampled[Y], far_chroma_row(header, y)) / 8;
    if (last_needed >= ready_rows) decode_through(last_needed);
    Blocks::convert_row(plane_row(decode, encoded.scratch, row++), out, decode.window_size[X]);
  }

 private:
  static constexpr int GROUP = Blocks::GROUP, NO_ROW = 1 << 30;

  // The row of MCUs that a stream is in. It takes them in runs, which end with a segment or a restart interval.
  struct Progress {
    int mcu_row = NO_ROW, first, end;  // the last two are the run's MCUs
    int predictors[3];
    u64 last_position;  // of the row's bits, to which a damaged stream is brought back
  };

  const Decode decode;
  const SeekHeader& header;
  const Encoded& encoded;
  const u8* const jpeg;
  u8* const bytes;
  const int end_mcu, per_segment, luma_blocks, mcu_blocks;
  int row = 0, next_mcu_row, ready_rows;
  Progress progress[STREAMS];
  SegmentDecoder segments;

  void decode_through(int mcu_row) {
    *encoded.nanoseconds -= nanoseconds();
    // The ring must keep the row before this one, whose chroma may still be needed.
    const int end_row = lesser(decode.first_mcu[Y] + decode.mcus[Y], mcu_row - 1 + RING_MCU_ROWS);
    for (;;) {
      for (int stream = 0; stream < STREAMS; ++stream)
        if (progress[stream].mcu_row == NO_ROW && next_mcu_row < end_row) start_row(stream, next_mcu_row++);
      ready_rows = next_mcu_row;
      for (const Progress& each : progress) ready_rows = lesser(ready_rows, each.mcu_row);
      if (ready_rows > mcu_row) break;
      while (finish_run(segments.run(bytes))) continue;
    }
    *encoded.nanoseconds += nanoseconds();
  }

  struct RowInScan {
    u64 entry;
    const u8 *start, *end;
  };

  // The segments of one row follow each other in the scan, so they are read as one.
  RowInScan find_row(int mcu_row) const {
    const u64* entries = reinterpret_cast<const u64*>(encoded.data + decode.entries);
    const int across = segments_across(header), first = mcu_row * across + decode.first_mcu[X] / per_segment;
    const int following = first + decode.mcus[X] / per_segment;
    const u32 size = decode.jpeg_size, start = lesser(position_of(entries[first]) / 8, size);
    const bool is_last = following == mcus_along(header, Y) * across;
    return {entries[first], jpeg + start, jpeg + (is_last ? size : clamp(position_of(entries[following]) / 8 + 1, start, size))};
  }

  // Copies the row without its stuffing and markers, which lets the streams load their bits with no branch.
  void start_row(int stream, int mcu_row) {
    auto [entry, in, end] = find_row(mcu_row);
    u8 *const start = bytes + stream * stream_room(decode), *out = start;
    while (out = Blocks::copy_until_255(in, end, out), in < end)
      if (++in == end || *in++ == 0) *out++ = 255;
    const Predictors predictors = predictors_of(entry);
    const int first = decode.first_mcu[X];
    progress[stream] = {mcu_row, first, first, {predictors.luma, predictors.blue, predictors.red}, 8 * u64(out - bytes)};
    segments.streams[stream].position = 8 * u64(start - bytes) + position_of(entry) % 8;
    start_run(stream);
    if (mcu_row + 1 < decode.first_mcu[Y] + decode.mcus[Y]) {
      const RowInScan next = find_row(mcu_row + 1);
      for (const u8* line = next.start; line < next.end; line += 64) __builtin_prefetch(line, 0, 2);
    }
  }

  // How many MCUs of the restart interval come before this one.
  int since_restart(int mcu_row, int mcu) const { return (mcu_row * mcus_along(header, X) + mcu) % header.restart_interval; }

  void start_run(int stream) {
    Progress& run = progress[stream];
    const int segment = run.end & -per_segment;
    run.first = run.end;
    run.end = lesser(segment + per_segment, end_mcu);
    if (header.restart_interval)
      run.end = lesser(run.end, run.first + header.restart_interval - since_restart(run.mcu_row, run.first));
    SegmentDecoder::Stream& bits = segments.streams[stream];
    bits = {lesser(bits.position, run.last_position), u32(run.first - segment) * mcu_blocks * 64,
            u32(run.end - segment) * mcu_blocks * 64};
  }

  // Returns whether the stream's row goes on.
  bool finish_run(int stream) {
    Progress& run = progress[stream];
    const int segment = run.first & -per_segment;
    auto predict = [&](int& predictor, int block) {
      short& dc = segments.dc_of(stream, block);
      predictor = dc = short(predictor + dc);
    };
    for (int block = (run.first - segment) * mcu_blocks; block < (run.end - segment) * mcu_blocks;) {
      for (int i = 0; i < luma_blocks; ++i) predict(run.predictors[0], block++);
      if (header.components == 3) predict(run.predictors[1], block++), predict(run.predictors[2], block++);
    }
    if (header.restart_interval && since_restart(run.mcu_row, run.end) == 0) {
      u64& position = segments.streams[stream].position;
      position += -position % 8;  // the interval's padding
      std::fill_n(run.predictors, 3, 0);
    }
    if (run.end == segment + per_segment || run.end == end_mcu) transform_segment(stream, segment, run.end - segment);
    if (run.end < end_mcu) return start_run(stream), true;
    run.mcu_row = NO_ROW;
    segments.rest(stream);
    return false;
  }

  void transform_segment(int stream, int first_mcu, int mcus) {
    const BlockRow planes = block_row(decode, encoded.scratch, progress[stream].mcu_row);
    short* blocks = segments.coefficients[stream];
    for (int component = 0; component < header.components; ++component) {
      const int wide = component ? 0 : header.subsampled[X], rows = component ? 1 : 1 + header.subsampled[Y];
      for (int y = 0; y < rows; ++y, blocks += 64 * per_segment << wide) {
        u8* out = planes.block(component, first_mcu - decode.first_mcu[X], y << wide);
        for (int x = 0; x < per_segment << wide; x += GROUP)
          if (x >= mcus << wide) std::fill_n(blocks + 64 * x, 64 * GROUP, 0);  // the stream may have run on into these
          else Blocks::inverse_dct(blocks + 64 * x, segments.tables.quantisers[component], out + 8 * x, planes.stride(component));
      }
    }
  }
};

}  // namespace
}  // namespace foraug
