#include "machine.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string_view>

namespace {

long count_in(const Clock& clock, const Stream* stream) {
  const auto found = clock.find(stream);
  return found == clock.end() ? 0 : found->second;
}

bool overlap(const Access& first, const Access& second) { return first.begin < second.end && second.begin < first.end; }

size_t hash_of(const Access& access) { return std::hash<std::string_view>()({access.begin, access.end}); }

// gloo only stands in for NCCL, so it is not held against a program that its threads go back to GPU 0 after their work.
bool is_gloo_thread() {
  char name[16];
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string_view(name) == "pt_gloo_runloop";
}

std::string doing(const Operation& operation, const Access& access) {
  return operation.name + (access.writes ? " writes" : " reads");
}

}  // namespace

void report_fault(const std::string& fault) {
  std::cerr << "pretended GPU: " + fault + "\n";
  if (const char* path = std::getenv("PRETENDED_GPU_FAULTS")) std::ofstream(path, std::ios::app) << fault + "\n";
}

void join(Clock& clock, const Clock& other) {
  for (const auto [stream, count] : other) clock[stream] = std::max(clock[stream], count);
}

Machine* Locked::operator->() const {
  static Machine* const machine = new Machine;  // never deleted, since libraries call CUDA while the process exits
  return machine;
}

Machine::Machine() {
  for (int gpu = 0; gpu < GPUS; ++gpu) streams.push_back({.gpu = gpu});
}

// ---- Contexts. Each takes hundreds of megabytes, so a rank must open none but that of its own GPU.

void Machine::open_context(int gpu, const char* call) {
  if (contexts[gpu] || is_gloo_thread()) return;
  if (std::ranges::count(contexts, true))
    report_fault("second context: " + std::string(call) + " opens GPU " + std::to_string(gpu) + " beside another");
  int visible = 0;
  cudaGetDeviceCount(&visible);
  if (const char* rank = std::getenv("LOCAL_RANK"); rank && visible == GPUS && gpu != std::atoi(rank))
    report_fault("wrong GPU: " + std::string(call) + " opens GPU " + std::to_string(gpu) + " for rank " + rank);
  contexts[gpu] = true;
}

void Machine::use_context(const char* call) {
  open_context(this_thread.gpu, call);
  this_thread.has_context = true;
}

// ---- Memory

void* Machine::allocate(size_t size, bool pinned) {
  if (!pinned && size > free_bytes(this_thread.gpu)) return nullptr;
  void* const address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  const char* const begin = static_cast<const char*>(address);
  allocations[begin] = {begin, begin + size, this_thread.gpu, pinned};
  return address;
}

bool Machine::release(void* address) {
  const Allocation* const allocation = allocation_at(address);
  if (!allocation || allocation->begin != address) return false;
  wait_for_gpu(allocation->gpu);  // as the driver does
  munmap(address, allocation->end - allocation->begin);
  allocations.erase(static_cast<const char*>(address));
  return true;
}

const Allocation* Machine::allocation_at(const void* address) const {
  auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  const Allocation& allocation = (--after)->second;
  return address < allocation.end ? &allocation : nullptr;
}

size_t Machine::free_bytes(int gpu) const {
  size_t left = GPU_BYTES;
  for (const auto& [_, each] : allocations)
    if (each.gpu == gpu && !each.pinned) left -= each.end - each.begin;
  return left;
}

// ---- Streams

Stream& Machine::new_stream(unsigned flags, int priority) {
  return streams.emplace_back(Stream{.gpu = this_thread.gpu, .priority = priority, .flags = flags});
}

Stream& Machine::stream_of(cudaStream_t handle) {
  if (handle && handle != cudaStreamLegacy && handle != cudaStreamPerThread) return *reinterpret_cast<Stream*>(handle);
  use_context("the default stream");
  return streams[this_thread.gpu];
}

void Machine::queue(Stream& stream, Operation operation) {
  if (capture && capture->stream == &stream) return;  // a GPU would only note it down
  // The driver stages ordinary host memory before the call returns, so nothing can race on it.
  std::erase_if(operation.accesses, [&](const Access& access) { return !allocation_at(access.begin); });
  for (const Access& access : operation.accesses)
    if (const Allocation* memory = allocation_at(access.begin); !memory->pinned && memory->gpu != stream.gpu)
      report_fault("wrong GPU: " + doing(operation, access) + " the memory of GPU " + std::to_string(memory->gpu));
  if (!operation.accesses.empty() && !operation.accesses[0].writes && allocation_at(operation.accesses[0].begin)->pinned)
    operation.source_hash = hash_of(operation.accesses[0]);
  join(stream.clock, host);
  operation.number = ++stream.clock[&stream];
  find_race(stream, operation);
  stream.unfinished.push_back(std::move(operation));
}

// Two operations race if they share a byte, one of them writes it, and no wait puts them in order.
void Machine::find_race(const Stream& stream, const Operation& operation) const {
  for (const Stream& other : streams) {
    const long ordered = count_in(stream.clock, &other);
    for (auto earlier = other.unfinished.rbegin(); earlier != other.unfinished.rend() && earlier->number > ordered; ++earlier)
      for (const Access& theirs : earlier->accesses)
        for (const Access& ours : operation.accesses)
          if ((ours.writes || theirs.writes) && overlap(ours, theirs))
            return report_fault("race: " + doing(operation, ours) + " what " + doing(*earlier, theirs) + " on another stream");
  }
}

void Machine::wait_for(Clock clock) {
  join(host, clock);
  for (Stream& stream : streams)
    for (auto& work = stream.unfinished; !work.empty() && work.front().number <= count_in(host, &stream); work.pop_front())
      // The host's own writes cannot be watched, but they show in the bytes.
      if (work.front().source_hash && work.front().source_hash != hash_of(work.front().accesses[0]))
        report_fault("race: the host changed pinned memory that " + work.front().name + " had yet to read");
}

void Machine::wait_for_gpu(int gpu) {
  Clock all;
  for (const Stream& stream : streams)
    if (stream.gpu == gpu) join(all, stream.clock);
  wait_for(all);
}

bool Machine::has_finished(const Clock& clock) const {
  return std::ranges::all_of(clock, [&](const auto& entry) { return count_in(host, entry.first) >= entry.second; });
}

// ---- Graphs. The rule is that of cudaThreadExchangeStreamCaptureMode in CUDA's manual.

bool Machine::aborts_capture(const char* call) const {
  if (!capture || capture->mode == cudaStreamCaptureModeRelaxed || this_thread.capture_mode == cudaStreamCaptureModeRelaxed)
    return false;
  const bool both_global = capture->mode == cudaStreamCaptureModeGlobal && this_thread.capture_mode == cudaStreamCaptureModeGlobal;
  if (!both_global && capture->thread != std::this_thread::get_id()) return false;
  report_fault("capture aborted: " + std::string(call) + " while a CUDA graph is being captured");
  return true;
}
