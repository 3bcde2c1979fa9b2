// The CPU back end for any processor.
#include "blocks_portable.h"
#include "renderer.h"
#include "rows_portable.h"

void foraug::render_portable(const Job& job, const Stage* stages, const Encoded& encoded, const u32* masks, u8* scratch,
                             const Output& output) {
  render<PortableRows, PortableBlocks>(job, stages, encoded, masks, scratch, output);
}

void foraug::decode_portable(const Encoded& encoded, u8* pixels, i64 row_stride) {
  decode_window<PortableBlocks>(encoded, pixels, row_stride);
}

void foraug::pass_over_pair_portable(const BatchPass& pass, int sample) { pass_over_pair(pass, sample); }
