// The calls of CUDA's runtime that torch, CuPy, DALI and nvImageCodec make.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "machine.h"

#define CALL EXPORTED cudaError_t
#define REFUSED_DURING_CAPTURE \
  if (Locked()->aborts_capture(__func__)) return cudaErrorStreamCaptureUnsupported

namespace {

template <class Result, class Value>
cudaError_t answer(Result* result, Value value) {
  if (result) *result = Result(value);
  return cudaSuccess;
}

Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

Access reading(const void* begin, size_t size) { return {static_cast<const char*>(begin), static_cast<const char*>(begin) + size, false}; }
Access writing(const void* begin, size_t size) { return {static_cast<const char*>(begin), static_cast<const char*>(begin) + size, true}; }

cudaError_t allocate(void** address, size_t size, bool pinned, const char* call) {
  Locked machine;
  if (machine->aborts_capture(call)) return cudaErrorStreamCaptureUnsupported;
  machine->use_context(call);
  *address = size ? machine->allocate(size, pinned) : nullptr;
  return *address || !size ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t release(void* address, const char* call) {
  Locked machine;
  if (machine->aborts_capture(call)) return cudaErrorStreamCaptureUnsupported;
  machine->use_context(call);
  return !address || machine->release(address) ? cudaSuccess : cudaErrorInvalidValue;
}

// Nothing says what such a kernel writes, so any that is skipped counts as one whose result is used.
cudaError_t skip_kernel(const void* function) {
  Dl_info found = {};
  dladdr(function, &found);
  report_fault(std::string("skipped kernel: ") + (found.dli_sname ? found.dli_sname : "one") + " of " +
               (found.dli_fname ? found.dli_fname : "an unknown library"));
  return cudaSuccess;
}

}  // namespace

// ---- Devices. They describe themselves as H100s.

CALL cudaGetDeviceCount(int* count) {
  const std::string_view visible = std::getenv("CUDA_VISIBLE_DEVICES") ?: "0,1";
  *count = visible.empty() ? 0 : std::min<int>(std::ranges::count(visible, ',') + 1, GPUS);
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

CALL cudaGetDevice(int* gpu) { return answer(gpu, this_thread.gpu); }

CALL cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= GPUS) return cudaErrorInvalidDevice;
  this_thread.gpu = gpu;
  Locked()->use_context(__func__);  // as it has since CUDA 12
  return cudaSuccess;
}

CALL cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrComputeCapabilityMajor, 9}, {cudaDevAttrMultiProcessorCount, 132}, {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxThreadsPerBlock, 1024},  {cudaDevAttrUnifiedAddressing, 1},     {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10}};
  return answer(value, known.contains(attribute) ? known.at(attribute) : 0);
}

CALL cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  *properties = {.name = "Pretended GPU", .totalGlobalMem = GPU_BYTES, .maxThreadsPerMultiProcessor = 2048};
  cudaDeviceGetAttribute(&properties->major, cudaDevAttrComputeCapabilityMajor, gpu);
  cudaDeviceGetAttribute(&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount, gpu);
  cudaDeviceGetAttribute(&properties->warpSize, cudaDevAttrWarpSize, gpu);
  return cudaDeviceGetAttribute(&properties->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock, gpu);
}

CALL cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return answer(least, 0), answer(greatest, -5); }
CALL cudaDeviceCanAccessPeer(int* can, int, int) { return answer(can, 0); }
CALL cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
CALL cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }

CALL cudaDeviceSynchronize() {
  REFUSED_DURING_CAPTURE;
  Locked machine;
  machine->use_context(__func__);
  machine->wait_for_gpu(this_thread.gpu);
  return cudaSuccess;
}

// ---- Errors. Each call returns its own, and none sticks.

CALL cudaGetLastError() { return cudaSuccess; }
CALL cudaPeekAtLastError() { return cudaSuccess; }

EXPORTED const char* cudaGetErrorString(cudaError_t error) {
  static thread_local std::string text;
  text = error == cudaErrorMemoryAllocation ? "out of memory" : "error " + std::to_string(error) + " of a pretended GPU";
  return text.c_str();
}

EXPORTED const char* cudaGetErrorName(cudaError_t) { return "cudaError"; }

// ---- Memory

CALL cudaMalloc(void** address, size_t size) { return allocate(address, size, false, __func__); }
CALL cudaMallocHost(void** address, size_t size) { return allocate(address, size, true, __func__); }
CALL cudaHostAlloc(void** address, size_t size, unsigned) { return allocate(address, size, true, __func__); }
CALL cudaFree(void* address) { return release(address, __func__); }
CALL cudaFreeHost(void* address) { return release(address, __func__); }

CALL cudaMemGetInfo(size_t* free, size_t* total) {
  Locked machine;
  machine->use_context(__func__);
  return answer(free, machine->free_bytes(this_thread.gpu)), answer(total, GPU_BYTES);
}

CALL cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  Locked machine;
  void* const same = const_cast<void*>(address);
  if (const Allocation* memory = machine->allocation_at(address))
    *attributes = {memory->pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice, memory->gpu, same, memory->pinned ? same : nullptr};
  else
    *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
  return cudaSuccess;
}

CALL cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                       cudaMemcpyKind, cudaStream_t handle) {
  if (!width || !height) return cudaSuccess;
  Locked machine;
  Stream& stream = machine->stream_of(handle);
  for (size_t row = 0; row < height; ++row)
    std::memmove(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
  machine->queue(stream, {"a copy", {reading(from, (height - 1) * from_pitch + width), writing(to, (height - 1) * to_pitch + width)}});
  if (!machine->allocation_at(to)) machine->wait_for(stream.clock);  // a copy to ordinary host memory blocks
  return cudaSuccess;
}

CALL cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

CALL cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, size, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

CALL cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  Locked machine;
  std::memset(to, value, size);
  machine->queue(machine->stream_of(stream), {"a fill", {writing(to, size)}});
  return cudaSuccess;
}

CALL cudaMemset(void* to, int value, size_t size) { return cudaMemsetAsync(to, value, size, nullptr); }

// ---- Streams. None waits for the default stream by itself, which is stricter than CUDA.

CALL cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  Locked machine;
  machine->use_context(__func__);
  return answer(stream, &machine->new_stream(flags, priority));
}

CALL cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) { return cudaStreamCreateWithPriority(stream, flags, 0); }
CALL cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
CALL cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }  // clocks go on naming it
CALL cudaStreamGetPriority(cudaStream_t stream, int* priority) { return answer(priority, Locked()->stream_of(stream).priority); }
CALL cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) { return answer(flags, Locked()->stream_of(stream).flags); }
CALL cudaStreamGetDevice(cudaStream_t stream, int* gpu) { return answer(gpu, Locked()->stream_of(stream).gpu); }
CALL cudaStreamGetId(cudaStream_t stream, unsigned long long* id) { return answer(id, &Locked()->stream_of(stream)); }

CALL cudaStreamSynchronize(cudaStream_t stream) {
  REFUSED_DURING_CAPTURE;
  Locked machine;
  machine->wait_for(machine->stream_of(stream).clock);
  return cudaSuccess;
}

CALL cudaStreamQuery(cudaStream_t stream) {
  REFUSED_DURING_CAPTURE;
  Locked machine;
  return machine->has_finished(machine->stream_of(stream).clock) ? cudaSuccess : cudaErrorNotReady;
}

CALL cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  Locked machine;
  join(machine->stream_of(stream).clock, event_of(event).clock);
  return cudaSuccess;
}

// ---- Events. Their times are the host's.

CALL cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  Locked()->use_context(__func__);
  return answer(event, new Event{this_thread.gpu, flags});
}

CALL cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

CALL cudaEventDestroy(cudaEvent_t event) {
  delete &event_of(event);
  return cudaSuccess;
}

CALL cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  Locked machine;
  Event& event = event_of(handle);
  const Stream& stream = machine->stream_of(stream_handle);
  if (stream.gpu != event.gpu) return cudaErrorInvalidResourceHandle;
  event.clock = stream.clock;
  event.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  return cudaSuccess;
}

CALL cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return cudaEventRecord(event, stream); }

CALL cudaEventSynchronize(cudaEvent_t event) {
  REFUSED_DURING_CAPTURE;
  Locked machine;
  machine->wait_for(event_of(event).clock);
  return cudaSuccess;
}

CALL cudaEventQuery(cudaEvent_t event) {
  REFUSED_DURING_CAPTURE;
  return Locked()->has_finished(event_of(event).clock) ? cudaSuccess : cudaErrorNotReady;
}

CALL cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  Locked machine;
  const Event &start = event_of(first), &end = event_of(second);
  if ((start.flags | end.flags) & cudaEventDisableTiming || !start.milliseconds || !end.milliseconds)
    return cudaErrorInvalidResourceHandle;
  if (!machine->has_finished(start.clock) || !machine->has_finished(end.clock)) return cudaErrorNotReady;
  return answer(milliseconds, *end.milliseconds - *start.milliseconds);
}

// ---- Graphs. A capture is checked for what would abort it. Its work runs at once, and cannot be replayed.

CALL cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, this_thread.capture_mode);
  return cudaSuccess;
}

CALL cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Locked machine;
  machine->capture = {&machine->stream_of(stream), mode, std::this_thread::get_id()};
  return cudaSuccess;
}

CALL cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  Locked machine;
  const Stream* const stream = &machine->stream_of(handle);
  return answer(status, machine->capture && machine->capture->stream == stream ? cudaStreamCaptureStatusActive
                                                                               : cudaStreamCaptureStatusNone);
}

CALL cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, cudaGraph_t* graph,
                              const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t* dependencies) {
  return answer(id, 1), answer(graph, 1L), answer(dependencies, 0), cudaStreamIsCapturing(stream, status);
}

CALL cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  Locked()->capture.reset();
  return answer(graph, 1L);
}

CALL cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) { return answer(count, 1); }
CALL cudaGraphInstantiateWithFlags(cudaGraphExec_t* graph, cudaGraph_t, unsigned long long) { return answer(graph, 1L); }
CALL cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
CALL cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

CALL cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) {
  report_fault("skipped kernel: those of a CUDA graph");
  return cudaSuccess;
}

// ---- Kernels that a library brings as machine code. The calls with underscores are what nvcc makes of <<< >>>.

CALL cudaLaunchKernel(const void* function, dim3, dim3, void**, size_t, cudaStream_t) { return skip_kernel(function); }
CALL __cudaLaunchKernel(const void* function, dim3, dim3, void**, size_t, cudaStream_t) { return skip_kernel(function); }
CALL __cudaGetKernel(const void** kernel, const void* function) { return answer(kernel, function); }
CALL __cudaPushCallConfiguration(dim3, dim3, size_t, void*) { return cudaSuccess; }
CALL __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) { return cudaSuccess; }
CALL cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) { return answer(blocks, 1); }
CALL cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) { return answer(attributes, cudaFuncAttributes{.maxThreadsPerBlock = 1024}); }

// ---- For Python

EXPORTED void pretended_fault(const char* fault) { report_fault(fault); }

EXPORTED void pretended_operation(int gpu, cudaStream_t stream, const char* name, const Access* accesses, int count) {
  Locked machine;
  const ThreadState before = this_thread;
  this_thread.gpu = gpu;  // which says whose default stream is meant
  machine->queue(machine->stream_of(stream), {name, {accesses, accesses + count}});
  this_thread = before;
}
