// How the CUDA kernels share out their work. dali_foraug/_engine/backends/launches.py launches them with these sizes.
//
// blockIdx.y is the sample. The tests run the kernels on the host, where one with a barrier is a coroutine. So such a
// kernel must not `return`, and a barrier cannot be in a function that it calls.
#pragma once
#include "gpu_layout.h"
#include "gpu_words.h"

namespace foraug {

constexpr int LANES = 32, WARPS = 4, THREADS = WARPS * LANES;
// Where a step needs all of the step before it, one large block takes the whole sample.
constexpr int SAMPLE_WARPS = 16, SAMPLE_THREADS = SAMPLE_WARPS * LANES;

// Other blocks take bands of whole rows. A warp has four of them, with eight lanes to each. So a lane looks up what it
// needs to know of its row once for many pixels, and narrow images leave few lanes idle.
constexpr int WARP_ROWS = 4, ROW_LANES = LANES / WARP_ROWS, BAND = WARPS * WARP_ROWS;

FORAUG_FN int thread_in_block() { return threadIdx.y * LANES + threadIdx.x; }
FORAUG_FN int row_in_warp() { return threadIdx.x / ROW_LANES; }
FORAUG_FN int lane_in_row() { return threadIdx.x % ROW_LANES; }

}  // namespace foraug

// `top` is the first of the warp's rows.
#define FOR_WARP_ROWS(top, height) \
  for (int top = blockIdx.x * BAND + threadIdx.y * WARP_ROWS; top < (height); top += gridDim.x * BAND)
// A lane takes `each` pixels at a time.
#define FOR_ROW(x, width, each) for (int x = (each) * lane_in_row(); x < (width); x += (each) * ROW_LANES)

// `blocks` must fit on an SM at once, which limits a thread's registers. On sm_75 that is at most 1,024 threads.
#ifndef KERNEL_LINKAGE
#define KERNEL_LINKAGE(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)
#endif
#define KERNEL(threads, name)                                                                                           \
  KERNEL_LINKAGE(threads, (threads) == THREADS ? 6 : 2)                                                                 \
  void name(const Job* __restrict__ jobs, const Stage* __restrict__ all_stages, const u32* __restrict__ masks,          \
            u8* scratch, void* images, u8* masks_out, float* boxes, const void* __restrict__ levels,                    \
            const void* __restrict__ noise, int element_size, int channels_last)
