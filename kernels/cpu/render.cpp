// The CPU back end. A thread takes one sample through every step, so its pixels stay in that core's cache.
#include "render.h"

#include "../instruction_set.h"
#include "../parallel.h"

namespace foraug {

#ifdef __x86_64__
static Render* const RENDERS[] = {render_portable, render_avx2, render_avx512};
#else
static Render* const RENDERS[] = {render_portable};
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

}  // namespace foraug
