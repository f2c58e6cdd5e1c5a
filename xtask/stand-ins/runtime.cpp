// The CUDA runtime, libcudart, as libtorch calls it.

#include <dlfcn.h>

#include <unordered_map>
#include <utility>

#include "capture.h"
#include "memory.h"

using namespace stand_in;

namespace {

thread_local cudaError_t last_error;

cudaError_t unless(bool is_fine, cudaError_t error) { return is_fine ? cudaSuccess : last_error = error; }

bool exists(int gpu) { return gpu >= 0 && gpu < kGpus; }

Event& event_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

struct Kernel {
  const char* symbol;
  std::string name;
};

// By the address of the host's function of the same name.
std::unordered_map<const void*, Kernel>& kernels() {
  static auto& all = *new std::unordered_map<const void*, Kernel>;
  return all;
}

cudaError_t launch_registered(const void* function, dim3 grid, dim3 block, cudaStream_t stream) {
  Lock lock;
  auto found = kernels().find(function);
  if (found == kernels().end()) broken("a launch of a kernel that was never registered");
  Kernel& kernel = found->second;
  if (kernel.name.empty()) kernel.name = demangled(kernel.symbol);
  return launch(stream_of(stream), kernel.name, grid, block), cudaSuccess;
}

// What stands between `<<<` and `>>>`. The arguments of a launch may launch kernels of their own.
struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

void absent_from_the_driver() { unimplemented("a driver function that libtorch looked up"); }

}  // namespace

extern "C" {

// What nvcc generates calls to.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* function, char*, const char* symbol, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  Lock lock;
  kernels()[function].symbol = symbol;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return configurations.push_back({grid, block, shared, stream}), 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  const Configuration& last = configurations.back();
  *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream;
  return configurations.pop_back(), cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  return *kernel = function, cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t,
                               cudaStream_t stream) {
  return launch_registered(kernel, grid, block, stream);
}

// Kernels.

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void**, size_t,
                             cudaStream_t stream) {
  return launch_registered(function, grid, block, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* function, void**) {
  return launch_registered(function, how->gridDim, how->blockDim, how->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  const cudaDeviceProp& gpu = properties();
  *attributes = {};
  attributes->maxThreadsPerBlock = gpu.maxThreadsPerBlock, attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 10 * gpu.major + gpu.minor;
  attributes->maxDynamicSharedSizeBytes = gpu.sharedMemPerBlock;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t, unsigned) {
  return *blocks = resident_blocks(threads), cudaSuccess;
}

// Errors and versions.

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorHostMemoryAlreadyRegistered: return "the memory is already mapped";
    default: return "unknown error";
  }
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
cudaError_t cudaDriverGetVersion(int* version) { return *version = kVersion, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = kVersion, cudaSuccess; }

// libtorch looks up many at once, so the lack of one shows only when it is called.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(absent_from_the_driver);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Devices.

cudaError_t cudaGetDeviceCount(int* count) { return *count = kGpus, cudaSuccess; }
cudaError_t cudaGetDevice(int* gpu) { return *gpu = std::max(bound_gpu(), 0), cudaSuccess; }

cudaError_t cudaSetDevice(int gpu) {
  if (exists(gpu)) bind(gpu);
  return unless(exists(gpu), cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int gpu) {
  return *result = properties(), unless(exists(gpu), cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int gpu) {
  return *value = attribute(which), unless(exists(gpu), cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -5, cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return synchronize_gpu(__func__), cudaSuccess; }

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = free_bytes(), *total = properties().totalGlobalMem, cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  *start = allocate(Memory::Device, bytes, __func__);
  return unless(*start || !bytes, cudaErrorMemoryAllocation);
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned) {
  *start = allocate(Memory::Pinned, bytes, __func__);
  return unless(*start || !bytes, cudaErrorMemoryAllocation);
}

cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned) {
  return unless(pin(start, bytes, __func__), cudaErrorHostMemoryAlreadyRegistered);
}

cudaError_t cudaFree(void* start) {
  current_gpu();
  if (start) release(Memory::Device, start, __func__);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* start) {
  if (start) release(Memory::Pinned, start, __func__);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* start) {
  return release(Memory::Registered, start, __func__), cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  Range range = range_at(address);
  *attributes = {};
  attributes->device = range.memory == Memory::Pageable ? cudaInvalidDeviceId : range.gpu;
  if (range.memory == Memory::Pageable) return cudaSuccess;
  attributes->type = range.memory == Memory::Device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  attributes->devicePointer = const_cast<void*>(address);
  if (range.memory != Memory::Device) attributes->hostPointer = attributes->devicePointer;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return copy_and_block(to, from, bytes, __func__), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return copy(stream_of(stream), to, from, bytes, __func__), cudaSuccess;
}

cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return fill(stream_of(nullptr), to, byte, bytes), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return fill(stream_of(stream), to, byte, bytes), cudaSuccess;
}

// Streams and events.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return *stream = reinterpret_cast<cudaStream_t>(new_stream()), cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(&stream_of(stream)), cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return synchronize(stream_of(stream), __func__), cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return poll(stream_of(stream), __func__) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return order_after(stream_of(stream), event_of(event), flags), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = reinterpret_cast<cudaEvent_t>(new_event()), cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete &event_of(event), cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return record(event_of(event), stream_of(stream)), cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordDefault) unimplemented("recording an external event");
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return synchronize(event_of(event), __func__), cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return poll(event_of(event), __func__) ? cudaSuccess : cudaErrorNotReady;
}

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return exchange_capture_mode(*mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return begin_capture(stream_of(stream), mode), cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return *graph = reinterpret_cast<cudaGraph_t>(end_capture(stream_of(stream))), cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  if (nodes || edges || count) unimplemented("asking for a capture's dependencies");
  Lock lock;
  const Capture* capture = stream_of(stream).capture.get();
  *status = capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (capture && id) *id = capture->id;
  if (capture && graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes) unimplemented("listing a graph's nodes");
  return *count = reinterpret_cast<Graph*>(graph)->size(), cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return replay(*reinterpret_cast<Graph*>(graph), stream_of(stream)), cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return delete reinterpret_cast<Graph*>(graph), cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return delete reinterpret_cast<Graph*>(graph), cudaSuccess;
}

}  // extern "C"
