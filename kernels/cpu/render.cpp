// The CPU back end. A thread takes one sample through every step, so its pixels stay in that core's cache.
#include "render.h"

#include "../instruction_set.h"
#include "../parallel.h"

namespace foraug {

#ifdef __x86_64__
static Render* const RENDERS[] = {render_portable, render_avx2, render_avx512};
static DecodeWindow* const DECODERS[] = {decode_portable, decode_avx2, decode_avx512};
static PassOverPair* const PASSES[] = {pass_over_pair_portable, pass_over_pair_avx2, pass_over_pair_avx512};
#else
static Render* const RENDERS[] = {render_portable};
static DecodeWindow* const DECODERS[] = {decode_portable};
static PassOverPair* const PASSES[] = {pass_over_pair_portable};
#endif

extern "C" int foraug_best_instruction_set() { return best_instruction_set(); }

// `scratch` holds `job_bytes` and then `decoder_bytes` for each thread. `decodes` is null where the images are decoded.
// Returns the share of the time that went into decoding.
extern "C" float foraug_render(const Job* jobs, const Stage* stages, int count, const u32* masks, const Decode* decodes,
                               const u8* data, u8* scratch, i64 job_bytes, i64 decoder_bytes, const Output* output,
                               int threads, InstructionSet instructions) {
  Render* render = RENDERS[instructions];
  std::atomic<i64> in_all{0}, decoding{0};
  parallel_for(count, threads, [&](int i, int thread) {
    u8* own = scratch + thread * (job_bytes + decoder_bytes);
    i64 own_decoding = 0;
    const i64 start = nanoseconds();
    render(jobs[i], stages, {decodes ? decodes + 2 * i : nullptr, data, own + job_bytes, &own_decoding}, masks, own, *output);
    in_all += nanoseconds() - start, decoding += own_decoding;
  });
  return float(decoding) / greater<i64>(in_all, 1);
}

struct BoundView {
  const Job* jobs;  // one for each sample
  const Stage* stages;
  Output output;
};

// For views that share their JPEGs. Each sample has `jpegs_each` of the `decodes`, and of the `images` that they become.
// `scratch` holds `working_bytes` and then `pixel_bytes` for each thread. All images' addresses are offsets into the latter.
extern "C" float foraug_render_views(const BoundView* views, int view_count, int samples, const u32* masks,
                                     const Decode* decodes, const Image* images, int jpegs_each, const u8* data, u8* scratch,
                                     i64 working_bytes, i64 pixel_bytes, int threads, InstructionSet instructions) {
  std::atomic<i64> in_all{0}, decoding{0};
  parallel_for(samples, threads, [&](int i, int thread) {
    u8* own = scratch + thread * (working_bytes + pixel_bytes);
    auto pixels_of = [&](const Image& image) { return own + working_bytes + reinterpret_cast<std::size_t>(image.data); };
    i64 own_decoding = 0;
    const i64 start = nanoseconds();
    for (int jpeg = i * jpegs_each; jpeg < (i + 1) * jpegs_each; ++jpeg)
      if (decodes[jpeg].jpeg_size)
        DECODERS[instructions]({decodes + jpeg, data, own, &own_decoding}, pixels_of(images[jpeg]), images[jpeg].row_stride);
    for (const BoundView* view = views; view < views + view_count; ++view) {
      Job job = view->jobs[i];
      job.background.data = pixels_of(job.background);
      job.foreground.data = pixels_of(job.foreground);
      RENDERS[instructions](job, view->stages, {}, masks, own, view->output);
    }
    in_all += nanoseconds() - start, decoding += own_decoding;
  });
  return float(decoding) / greater<i64>(in_all, 1);
}

extern "C" void foraug_pass_over_batch(const BatchPass* pass, int threads, InstructionSet instructions) {
  parallel_for((pass->count + 1) / 2, threads, [=](int sample, int) { PASSES[instructions](*pass, sample); });
}

}  // namespace foraug
