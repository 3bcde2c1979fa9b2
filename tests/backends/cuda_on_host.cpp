// Runs the CUDA source on the host, so that AddressSanitizer can watch it without a GPU.
// A kernel that has a barrier becomes a coroutine. Each warp runs as far ahead of the others as its barriers allow.
#include <algorithm>
#include <coroutine>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

struct Index {
  int x, y, z;
};
static Index threadIdx, blockIdx, gridDim;

struct Thread {
  std::coroutine_handle<> waiting;
  bool for_block;
};
static Thread* running;

struct Barrier : std::suspend_always {
  bool for_block;
  void await_suspend(std::coroutine_handle<> handle) const { *running = {handle, for_block}; }
};

template <class... Arguments>
struct std::coroutine_traits<void, Arguments...> {
  struct promise_type {
    void get_return_object() {}
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::abort(); }
  };
};

#define KERNEL_LINKAGE(threads, blocks) static  // GCC cannot give a coroutine C linkage
#define __shared__ static
#define __syncthreads() co_await Barrier{{}, true}
#define __syncwarp() co_await Barrier{{}, false}

template <class T>
static void atomicAdd(T* sum, T value) { *sum += value; }

static void atomicMax(int* most, int value) { *most = std::max(*most, value); }

#include "batch_pass.cu"
#include "decode.cu"
#include "finish.cu"
#include "foraug.cu"

// `arguments` points to each argument's value, as it does for cuLaunchKernel.
template <class... Parameters, std::size_t... I>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
static void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

struct Kernel {
  void (*run)(void**);
  int warps;
};

#define NAMED(kernel, warps) {#kernel, {[](void** arguments) { call(kernel, arguments); }, warps}}
static const std::map<std::string, Kernel> kernels = {
    NAMED(decode_segments, WARPS),        NAMED(convert_colours, WARPS), NAMED(fill_filters, WARPS),
    NAMED(resize_object_rows, WARPS),     NAMED(make_patch, WARPS),      NAMED(feather, SAMPLE_WARPS),
    NAMED(resize_background_rows, WARPS), NAMED(make_image, WARPS),      NAMED(run_stages, SAMPLE_WARPS),
    NAMED(find_boxes, SAMPLE_WARPS),      NAMED(finish, WARPS),          NAMED(pass_over_batch, WARPS)};

extern "C" void launch(const char* name, const Index* grid, const Index* block, void** arguments) {
  const Kernel kernel = kernels.at(name);
  if (block->x != LANES || block->y != kernel.warps || block->z != 1 || grid->z != 1) std::abort();
  gridDim = *grid;
  for (blockIdx.y = 0; blockIdx.y < grid->y; ++blockIdx.y)
    for (blockIdx.x = grid->x - 1; blockIdx.x >= 0; --blockIdx.x) {
      std::vector<Thread> threads(LANES * kernel.warps);
      for (bool first = true, any_waiting = true; any_waiting; first = false) {
        int waiting_warps = 0;
        for (int warp = 0; warp < kernel.warps; ++warp) {
          Thread* lanes = &threads[warp * LANES];
          bool start = first;
          do {
            for (int lane = 0; lane < LANES; ++lane) {
              threadIdx = {lane, warp, 0};
              running = lanes + lane;
              const std::coroutine_handle<> waiting = running->waiting;
              *running = {};
              if (start) kernel.run(arguments);
              else if (waiting) waiting.resume();
              // A barrier that only some threads reach would hang a GPU.
              if (bool(running->waiting) != bool(lanes->waiting) || running->for_block != lanes->for_block) std::abort();
            }
            start = false;
          } while (lanes->waiting && !lanes->for_block);
          waiting_warps += bool(lanes->waiting);
        }
        if (waiting_warps % kernel.warps) std::abort();
        any_waiting = waiting_warps;
      }
    }
}
