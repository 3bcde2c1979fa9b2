// Normalises what the user's transform gave, erases and mixes. blockIdx.y is a pair of samples, and a warp takes a line.
#include "batch_pass.h"
#include "gpu_grid.h"

using namespace foraug;

KERNEL_LINKAGE(THREADS, 8) void pass_over_batch(const BatchPass pass) {
  pass_over_lines<LANES>(pass, blockIdx.y, blockIdx.x * WARPS + threadIdx.y, gridDim.x * WARPS, threadIdx.x);
}
