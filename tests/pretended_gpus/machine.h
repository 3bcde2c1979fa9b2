// Two GPUs made of host memory, and the checks that all work on them passes.
//
// Work runs at once, inside the call that queues it. But it counts as finished only when the host has waited for it, as
// on a GPU that is always busy. Vector clocks say what is sure to come before what, so a missing wait is found even
// though the bytes come out right.
#pragma once
#include <cuda_runtime_api.h>

#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#define EXPORTED extern "C" __attribute__((visibility("default")))

constexpr int GPUS = 2;
constexpr size_t GPU_BYTES = size_t(16) << 30;  // pages that are never touched cost nothing

struct Stream;

// For each stream, how many of its operations have finished.
using Clock = std::map<const Stream*, long>;

struct Access {
  const char *begin, *end;
  bool writes;
};

// A kernel, a copy or a fill.
struct Operation {
  std::string name;
  std::vector<Access> accesses;
  long number = 0;                    // on its stream
  std::optional<size_t> source_hash;  // of the first access, where a copy reads pinned memory
};

struct Stream {
  int gpu = 0, priority = 0;
  unsigned flags = 0;
  Clock clock;                       // what its next operation comes after
  std::deque<Operation> unfinished;  // as far as the host knows
};

struct Event {
  int gpu;
  unsigned flags;
  Clock clock;
  std::optional<double> milliseconds;  // when it was recorded
};

struct Allocation {
  const char *begin, *end;
  int gpu;
  bool pinned;
};

struct Capture {
  const Stream* stream;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
};

// What CUDA keeps for each thread.
struct ThreadState {
  int gpu = 0;
  bool has_context = false;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
inline thread_local ThreadState this_thread;

// Notes something that would be wrong on a GPU, or that these cannot do. It fails the test.
void report_fault(const std::string& fault);

class Machine {
 public:
  Machine();

  void open_context(int gpu, const char* call);
  void use_context(const char* call);  // on this thread's GPU
  bool has_context(int gpu) const { return contexts[gpu]; }

  void* allocate(size_t size, bool pinned);  // null if the GPU is full
  bool release(void* address);
  const Allocation* allocation_at(const void* address) const;
  size_t free_bytes(int gpu) const;

  Stream& new_stream(unsigned flags, int priority);
  Stream& stream_of(cudaStream_t handle);
  void queue(Stream& stream, Operation operation);

  void wait_for(Clock clock);  // on the host
  void wait_for_gpu(int gpu);
  bool has_finished(const Clock& clock) const;

  std::optional<Capture> capture;
  bool aborts_capture(const char* call) const;  // of a call that allocates, frees or waits

 private:
  void find_race(const Stream& stream, const Operation& operation) const;

  bool contexts[GPUS] = {};
  std::map<const char*, Allocation> allocations;
  std::deque<Stream> streams;  // each GPU's default one comes first
  Clock host;                  // one for all threads, so a wait on one thread counts for the others
};

// The one Machine, which is the caller's alone for as long as this lives.
class Locked {
 public:
  Machine* operator->() const;

 private:
  static inline std::recursive_mutex mutex;
  std::scoped_lock<std::recursive_mutex> lock{mutex};
};

void join(Clock& clock, const Clock& other);
