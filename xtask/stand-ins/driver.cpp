// The CUDA driver, libcuda, as nhop and libtorch call it. cuda.h adds `_v2` to some of these names.

#include <cuda.h>
#include <stdio.h>

#include <list>

#include "memory.h"

using namespace stand_in;

namespace {

CUresult unless(bool is_fine, CUresult error) { return is_fine ? CUDA_SUCCESS : error; }

// Unlike the runtime, the driver gives a thread no context by itself.
const char* in_context(const char* call) {
  if (bound_gpu() == kNoGpu) broken(std::string(call) + " on a thread without a context");
  return call;
}

CUcontext context_of(int gpu) { return reinterpret_cast<CUcontext>(intptr_t(gpu + 1)); }
Event& event_of(CUevent event) { return *reinterpret_cast<Event*>(event); }
void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// The names of the kernels that have been looked up in it.
using Module = std::list<std::string>;

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = kVersion, CUDA_SUCCESS; }

// NVRTC asks for the driver's private functions, to use its cache, and does without them.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  return *table = nullptr, CUDA_ERROR_NOT_SUPPORTED;
}

// The errors that the stand-ins return have the same numbers in the runtime.
CUresult cuGetErrorString(CUresult error, const char** text) {
  return *text = cudaGetErrorString(cudaError_t(error)), CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }

// Devices and contexts.

CUresult cuDeviceGetCount(int* count) { return *count = kGpus, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int gpu) {
  return *device = gpu, unless(gpu >= 0 && gpu < kGpus, CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return snprintf(name, size, "%s", properties().name), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return *value = attribute(which), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  Lock lock;
  return has_context(gpu) = true, *context = context_of(gpu), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* is_active) {
  Lock lock;
  return *flags = 0, *is_active = has_context(gpu), CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = context_of(bound_gpu()), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return bind(intptr_t(context) - 1), CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return synchronize_gpu(in_context(__func__)), CUDA_SUCCESS; }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return CUresult(cudaDeviceGetStreamPriorityRange(least, greatest));
}

// Kernels.

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  in_context(__func__);
  return *module = reinterpret_cast<CUmodule>(new Module), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return delete reinterpret_cast<Module*>(module), CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  Lock lock;
  *function = reinterpret_cast<CUfunction>(&reinterpret_cast<Module*>(module)->emplace_back(name));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned,
                        CUstream stream, void**, void**) {
  in_context(__func__);
  launch(stream_of(stream), *reinterpret_cast<std::string*>(function), {grid_x, grid_y, grid_z},
         {block_x, block_y, block_z});
  return CUDA_SUCCESS;
}

// Memory.

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context(__func__), CUresult(cudaMemGetInfo(free, total));
}

CUresult cuMemAlloc(CUdeviceptr* start, size_t bytes) {
  *start = CUdeviceptr(allocate(Memory::Device, bytes, in_context(__func__)));
  return unless(*start, CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemHostAlloc(void** start, size_t bytes, unsigned) {
  *start = allocate(Memory::Pinned, bytes, in_context(__func__));
  return unless(*start, CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemHostRegister(void* start, size_t bytes, unsigned) {
  return unless(pin(start, bytes, in_context(__func__)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  if (range_at(host).memory == Memory::Pageable) broken("pageable memory has no address on a GPU");
  return *address = CUdeviceptr(host), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr start) {
  return release(Memory::Device, pointer(start), __func__), CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* start) { return release(Memory::Pinned, start, __func__), CUDA_SUCCESS; }

CUresult cuMemHostUnregister(void* start) {
  return release(Memory::Registered, start, __func__), CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(stream_of(stream), pointer(to), pointer(from), bytes, __func__), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  return fill(stream_of(stream), pointer(to), byte, bytes), CUDA_SUCCESS;
}

// Streams and events.

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  return in_context(__func__), *stream = reinterpret_cast<CUstream>(new_stream()), CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(&stream_of(stream)), CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
  return synchronize(stream_of(stream), __func__), CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  return unless(poll(stream_of(stream), __func__), CUDA_ERROR_NOT_READY);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return order_after(stream_of(stream), event_of(event), flags), CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  Lock lock;
  *status = stream_of(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return CUresult(cudaThreadExchangeStreamCaptureMode(reinterpret_cast<cudaStreamCaptureMode*>(mode)));
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context(__func__), *event = reinterpret_cast<CUevent>(new_event()), CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return delete &event_of(event), CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return record(event_of(event), stream_of(stream)), CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) { return synchronize(event_of(event), __func__), CUDA_SUCCESS; }

CUresult cuEventQuery(CUevent event) {
  return unless(poll(event_of(event), __func__), CUDA_ERROR_NOT_READY);
}

}  // extern "C"
