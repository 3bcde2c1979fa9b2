// The calls of CUDA's driver: contexts, and the launches of kernels that CuPy has compiled.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>

#include "machine.h"

#define CALL EXPORTED CUresult

namespace {

template <class Result, class Value>
CUresult answer(Result* result, Value value) {
  *result = Result(value);
  return CUDA_SUCCESS;
}

CUresult from_runtime(cudaError_t error) { return CUresult(error); }  // the two number their errors alike

// Each GPU has one context, whose handle is the GPU's number plus one.
CUcontext context_of(long gpu) { return CUcontext(gpu + 1); }
int gpu_of(CUcontext context) { return long(context) - 1; }

thread_local std::vector<CUcontext> pushed_contexts;

// See tracing.cpp. It is a library of its own, so that no other code calls its instrumented templates.
using RunTraced = bool(const char* name, const unsigned* grid, const unsigned* block, void** arguments, std::vector<Access>&);
RunTraced* run_traced() {
  static void* const function = dlsym(dlopen(std::getenv("PRETENDED_GPU_KERNELS"), RTLD_NOW | RTLD_LOCAL), "run_traced");
  return reinterpret_cast<RunTraced*>(function);
}

}  // namespace

// ---- What the runtime answers too

CALL cuInit(unsigned) { return CUDA_SUCCESS; }
CALL cuDriverGetVersion(int* version) { return from_runtime(cudaDriverGetVersion(version)); }
CALL cuDeviceGetCount(int* count) { return from_runtime(cudaGetDeviceCount(count)); }
CALL cuDeviceGet(CUdevice* device, int gpu) { return answer(device, gpu); }
CALL cuDeviceTotalMem(size_t* bytes, CUdevice) { return answer(bytes, GPU_BYTES); }
CALL cuStreamGetId(CUstream stream, unsigned long long* id) { return from_runtime(cudaStreamGetId(stream, id)); }
CALL cuStreamGetDevice(CUstream stream, CUdevice* device) { return from_runtime(cudaStreamGetDevice(stream, device)); }
CALL cuGetErrorString(CUresult error, const char** text) { return answer(text, cudaGetErrorString(cudaError_t(error))); }
CALL cuGetErrorName(CUresult error, const char** name) { return answer(name, cudaGetErrorName(cudaError_t(error))); }

CALL cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return from_runtime(cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), device));
}

CALL cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return from_runtime(cudaThreadExchangeStreamCaptureMode(reinterpret_cast<cudaStreamCaptureMode*>(mode)));
}

// ---- The driver's log, which stays empty

CALL cuLogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle*) { return CUDA_SUCCESS; }
CALL cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }

// ---- Contexts

CALL cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  Locked()->open_context(device, __func__);
  return answer(context, context_of(device));
}

CALL cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CALL cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return answer(flags, 0), answer(active, Locked()->has_context(device));
}

CALL cuCtxGetCurrent(CUcontext* context) { return answer(context, this_thread.has_context ? context_of(this_thread.gpu) : nullptr); }

CALL cuCtxSetCurrent(CUcontext context) {
  this_thread.has_context = context;
  this_thread.gpu = context ? gpu_of(context) : 0;
  return CUDA_SUCCESS;
}

CALL cuCtxPushCurrent(CUcontext context) {
  cuCtxGetCurrent(&pushed_contexts.emplace_back());
  return cuCtxSetCurrent(context);
}

CALL cuCtxPopCurrent(CUcontext* context) {
  if (context) cuCtxGetCurrent(context);
  cuCtxSetCurrent(pushed_contexts.back());
  pushed_contexts.pop_back();
  return CUDA_SUCCESS;
}

CALL cuCtxGetDevice(CUdevice* device) { return this_thread.has_context ? answer(device, this_thread.gpu) : CUDA_ERROR_INVALID_CONTEXT; }
CALL cuCtxGetDevice_v2(CUdevice* device, CUcontext context) { return context ? answer(device, gpu_of(context)) : cuCtxGetDevice(device); }
CALL cuCtxGetId(CUcontext context, unsigned long long* id) { return answer(id, context); }
CALL cuStreamGetCtx(CUstream stream, CUcontext* context) { return answer(context, context_of(Locked()->stream_of(stream).gpu)); }

// ---- Kernels. NVRTC's machine code is dropped: a module is a context, and a function is that and a name.

using Function = std::pair<int, std::string>;

CALL cuModuleLoadData(CUmodule* module, const void*) {
  return this_thread.has_context ? answer(module, context_of(this_thread.gpu)) : CUDA_ERROR_INVALID_CONTEXT;
}

CALL cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CALL cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return answer(function, new Function(gpu_of(CUcontext(module)), name));
}

CALL cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                    unsigned block_z, unsigned, CUstream handle, void** arguments, void**) {
  const auto& [gpu, name] = *reinterpret_cast<const Function*>(function);
  const unsigned grid[] = {grid_x, grid_y, grid_z}, block[] = {block_x, block_y, block_z};
  if (!grid_x || !grid_y || !grid_z || grid_y > 65535 || grid_z > 65535) return CUDA_ERROR_INVALID_VALUE;
  Stream& stream = Locked()->stream_of(handle);
  if (gpu != this_thread.gpu || gpu != stream.gpu) return CUDA_ERROR_INVALID_HANDLE;
  Operation operation = {name};
  if (!run_traced()(name.c_str(), grid, block, arguments, operation.accesses)) report_fault("skipped kernel: " + name + " of CuPy");
  Locked()->queue(stream, std::move(operation));
  return CUDA_SUCCESS;
}

// ---- Finding calls by name

// Null if there is none. Where cuda.h has renamed a call for its second version, it has done so above too.
EXPORTED void* pretended_call(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(library, name) ?: dlsym(library, (std::string(name) + "_v2").c_str());
}

EXPORTED cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                                      cudaDriverEntryPointQueryResult* status) {
  // torch asks for all that it might ever need, and insists on an answer.
  *function = pretended_call(name) ?: reinterpret_cast<void*>(+[] {
    report_fault("unknown call: one of the driver's, which torch has looked up");
    return CUDA_ERROR_NOT_SUPPORTED;
  });
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// A runtime that is still NVIDIA's own, such as nvJPEG's, asks for this first, and gives up.
CALL cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
