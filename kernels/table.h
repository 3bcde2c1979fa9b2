// What Python tells the native code. tests/backends/test_layouts.py holds its mirrors to these layouts.
// NVRTC compiles this file too, so it includes nothing.
#pragma once

namespace foraug {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef u32 Pixel;  // red in the lowest byte, then green, blue and alpha

enum { Y, X };
enum { FLIP_X = 1, FLIP_Y = 2 };

// The kinds of Operation, each with what its values mean. operations.h has a row of traits for each, in this order.
enum {
  NOTHING,
  GREYSCALE,
  SOLARISE,  // the lowest level that is inverted
  BLUR,      // sigma
  BRIGHTNESS,  // the factor, as for the next two
  CONTRAST,
  SATURATION,
  SOLARISE_ADD,  // what is added to the levels below 128
  POSTERISE,     // the bits kept
  AUTOCONTRAST,
  EQUALISE,
  SHARPNESS,  // the factor
  AFFINE,     // Pillow's matrix. `option` makes it bilinear, and `word` is the Pixel that fills
  ERASE,      // top, left, height and width. `option` is the mode, and `word` the noise's key
  HUE,        // what is added to the hue, which is a byte as in Pillow's HSV
  KINDS
};

// Each sample has a row of these beside its row of the table. They run in turn, after the crop and the flips.
struct Operation {
  int kind, option;
  float values[6];
  u64 word;
};

// One axis of a resize from `source_size` to `resized_size`, of which only `count` outputs from `first` on are made.
// Outputs beyond either end are reflected. The decoded image holds just a window of the source.
struct Axis {
  int source_size, resized_size;
  int first, count;
  int window_start, window_size;
  int bilinear;  // and else bicubic
};

// One row of the plan's table.
struct Sample {
  Axis background[2];
  Axis object[2];   // makes the patch: the box's visible part and its feather margin. A count of 0 means no object
  int patch_at[2];  // in the background's window or, with `paste_last`, in the output
  int paste_last;
  float feather_sigma;
  int mask_start, mask_words;  // in the batch's mask array. With no words, the foreground's own alpha counts
  int flips;
};

// A decoded image in host or device memory, with strides in bytes.
struct Image {
  const u8* data;
  i64 row_stride, pixel_stride, channel_stride;
  int height, width, channels, device_id;
};

// One of the three passes of a Gaussian blur: a box of 2 × radius + 1 taps and a lighter tap at each end.
struct Box {
  int radius, weight, end_weight;
};

// A checked Operation that changes something.
struct Stage {
  Operation operation;
  Box box;
  int unused;
  i64 statistics;  // in the scratch
};

// The taps of one output, as a range of the decoded window.
struct alignas(8) Span {
  int start, length;
};

// Where one axis keeps its spans and its rows of `taps` weights.
struct Filter {
  i64 spans, weights;
  int taps, unused;
};

// A checked sample with its images and its working memory. All i64 but `first_pixel` are offsets into the scratch.
struct Job {
  Image background, foreground;
  Filter background_filter[2], object_filter[2];
  i64 source;       // Pixels before a horizontal resize
  i64 resized_rows; // and after it
  i64 patch;        // the resized object
  i64 alpha[2];     // its alpha, and a spare plane for the blur
  i64 image[2];     // the output's Pixels, and a spare
  i64 first_pixel;  // in the output
  int index;        // in the batch
  Box feather;
  int first_stage, stages, erasures;  // the erasures follow the other stages
  int gathered_stages, last_plane;    // the stages up to the last that gathers, and the `image` that they end in
  // On a GPU: the stages that are in that `image` once all statistics are known, and those up to the last that mixes channels.
  int settled_stages, mixing_stages;
  Sample sample;
};

// Where a batch goes. `levels` holds the finished value, of `element_size` bytes, for each channel and 8-bit level.
struct Output {
  void* images;
  u8* masks;     // or null
  float* boxes;  // or null. Each is the left, top, right and bottom of a mask's nonzero pixels, or zeros if it has none
  const void *levels, *noise;  // the second is null unless a sample is erased; see operations.h
  int element_size, channels_last;
};

enum { FLOAT32, FLOAT16, BFLOAT16, UINT8 };

// What is left to do to a batch of equal sizes once it is rendered, and the user's transform has run.
struct BatchPass {
  void* images;
  const float* transformed;     // laid out as the images, with levels from 0 to 1. If null, the images are only mixed
  const Operation* operations;  // of which only the erasures count
  const void* noise;
  int count, height, width, type, channels_last, operations_each;
  float mean[3], std[3];
  int top, left, bottom, right;  // of the part that is mixed
  int swaps;                     // and else blends in `weight` of the partner
  float weight;
};

// The start of a JPEG's seek table, which says what the JPEG's own header does without the parsing.
// One u64 for each segment follows, row by row; jpeg.h has their fields.
struct SeekHeader {
  u16 size[2];
  u16 subsampled[2];  // 1 where chroma has half as many samples along this axis, and else 0
  u16 components, restart_interval;
  u32 quantisers[3], dc[3], ac[3];  // where in the JPEG each component's tables begin
};

// A JPEG among a batch's bytes, and the window of it that the kernels need. A size of 0 means that there is none.
struct Jpeg {
  i64 offset, size;
  i64 table_start, table_size;  // the start counts from the JPEG's. The size may include bytes after the table
  int image_size[2], window_start[2], window_size[2];
};

// A checked Jpeg with its working memory.
struct Decode {
  i64 jpeg, entries;  // in the batch's bytes
  i64 planes[3];      // in the scratch: the levels of these MCUs, or with a `ring_mask` those of the latest rows
  i64 rest;           // on a GPU its Pixels among the windows, and on the CPU the unstuffed bytes in the scratch
  SeekHeader header;
  int first_mcu[2], mcus[2];
  int window_start[2], window_size[2];
  int jpeg_size, ring_mask;
};

// A range of a shard whose last bytes, a foreground's mask, go to a place of their own.
struct Range {
  u64 offset;
  u8 *head, *tail;
  u32 head_size, tail_size, shard, checksum;
  int status, unused;  // 0, an errno, or one of the values below
};
enum { CUT_SHORT = -1, WRONG_CHECKSUM = -2, UNDER_WAY = -3 };

}  // namespace foraug
