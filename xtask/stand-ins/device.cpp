#include "device.h"

#include <string.h>

#include <algorithm>

#include "log.h"

namespace stand_in {
namespace {

thread_local int bound = kNoGpu;

std::recursive_mutex everything;

cudaDeviceProp h100() {
  cudaDeviceProp gpu{};
  strcpy(gpu.name, "stand-in H100");
  gpu.major = 9, gpu.minor = 0, gpu.multiProcessorCount = 132, gpu.warpSize = 32;
  gpu.totalGlobalMem = setting("NHOP_STAND_IN_MEMORY", 80ull << 30);
  gpu.totalConstMem = 64 << 10, gpu.l2CacheSize = 50 << 20, gpu.memoryBusWidth = 5120;
  gpu.sharedMemPerBlock = 48 << 10, gpu.sharedMemPerBlockOptin = 227 << 10;
  gpu.sharedMemPerMultiprocessor = 228 << 10, gpu.reservedSharedMemPerBlock = 1 << 10;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 64 << 10;
  gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = 1024, gpu.maxThreadsDim[2] = 64;
  gpu.maxGridSize[0] = INT32_MAX, gpu.maxGridSize[1] = gpu.maxGridSize[2] = 65535;
  gpu.unifiedAddressing = gpu.canMapHostMemory = gpu.concurrentKernels = 1;
  gpu.streamPrioritiesSupported = gpu.hostRegisterSupported = 1, gpu.asyncEngineCount = 3;
  return gpu;
}

}  // namespace

Lock::Lock() : unique_lock(everything) {}

const cudaDeviceProp& properties() {
  static const cudaDeviceProp gpu = h100();
  return gpu;
}

int attribute(int which) {
  const cudaDeviceProp& gpu = properties();
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return gpu.major;
    case cudaDevAttrComputeCapabilityMinor: return gpu.minor;
    case cudaDevAttrMultiProcessorCount: return gpu.multiProcessorCount;
    case cudaDevAttrWarpSize: return gpu.warpSize;
    case cudaDevAttrL2CacheSize: return gpu.l2CacheSize;
    case cudaDevAttrMaxThreadsPerBlock: return gpu.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return gpu.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return gpu.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxGridDimX: return gpu.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return gpu.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return gpu.maxGridSize[2];
    case cudaDevAttrMaxSharedMemoryPerBlock: return gpu.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return gpu.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return gpu.sharedMemPerMultiprocessor;
    case cudaDevAttrUnifiedAddressing: return gpu.unifiedAddressing;
    default: unimplemented("device attribute " + std::to_string(which));
  }
}

int resident_blocks(int threads) {
  const cudaDeviceProp& gpu = properties();
  return std::min(gpu.maxThreadsPerMultiProcessor / threads, gpu.maxBlocksPerMultiProcessor);
}

int bound_gpu() { return bound; }

void bind(int gpu) {
  Lock lock;
  bound = gpu;
  if (gpu != kNoGpu) has_context(gpu) = true;
}

int current_gpu() {
  if (bound == kNoGpu) bind(0);
  return bound;
}

bool& has_context(int gpu) {
  static bool contexts[kGpus];
  return contexts[gpu];
}

}  // namespace stand_in
