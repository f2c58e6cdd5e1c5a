// libtorch's CUDA backend, reached without linking to it or including a CUDA header.

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "shim.h"

namespace {

// at::cuda::CUDAGraph has no device-neutral interface in this release, so its methods are found by
// their linker names. The version is pinned, and a test checks the names against the library.
struct GraphMethods {
  void (*construct)(void*, bool keep_graph);
  void (*begin)(void*, std::pair<unsigned long long, unsigned long long> pool, int mode);
  void (*end)(void*);
  void (*replay)(void*);
  void (*destroy)(void*);
} graph_methods;

// Several times the size of the class.
struct alignas(64) GraphStorage {
  char bytes[1024];
};

constexpr int kCaptureModeThreadLocal = 1;

template <class Function>
void find(void* library, Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  TORCH_CHECK(function, "libtorch_cuda.so lacks ", name);
}

c10::Device device(int gpu) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)}; }

}  // namespace

extern "C" {

const char* nhop_libtorch_file() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&at::globalContext), &info);
  return info.dli_fname ? info.dli_fname : "";
}

char* nhop_cuda_load(const char* path) {
  return guarded([&] {
    // Loading registers the backend's kernels, allocator and hooks.
    void* library = dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
    TORCH_CHECK(library, dlerror());
    find(library, graph_methods.construct, "_ZN2at4cuda9CUDAGraphC1Eb");
    find(library, graph_methods.begin,
         "_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode");
    find(library, graph_methods.end, "_ZN2at4cuda9CUDAGraph11capture_endEv");
    find(library, graph_methods.replay, "_ZN2at4cuda9CUDAGraph6replayEv");
    find(library, graph_methods.destroy, "_ZN2at4cuda9CUDAGraphD1Ev");
    // libtorch looks for the hooks once, and keeps an empty set if it found none.
    TORCH_CHECK(at::detail::getCUDAHooks().isBuilt(),
                "libtorch was used before its CUDA backend was loaded");
  });
}

char* nhop_cuda_enter(int gpu) {
  return guarded([&] {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.setDevice(device(gpu));
    cuda.synchronizeDevice(gpu);
    cuda.exchangeStream(cuda.getNewStream(device(gpu)));
    // Otherwise cuBLAS rounds to bf16 the parts of a sum that it has split.
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
  });
}

char* nhop_cuda_stream(int gpu, void** result) {
  return guarded([&] {
    *result = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device(gpu)).native_handle();
  });
}

char* nhop_cuda_allow_tf32(bool allow) {
  return guarded([&] { at::globalContext().setAllowTF32CuBLAS(allow); });
}

char* nhop_cuda_deterministic(bool deterministic) {
  return guarded([&] {
    at::globalContext().setDeterministicAlgorithms(deterministic, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  });
}

char* nhop_cuda_idle_bytes(int gpu, int64_t* result) {
  return guarded([&] {
    auto stats = at::getDeviceAllocator(c10::kCUDA)->getDeviceStats(gpu);
    *result = stats.reserved_bytes[0].current - stats.active_bytes[0].current;
    // Parts of larger blocks cannot be given back.
    *result -= stats.inactive_split_bytes[0].current;
  });
}

char* nhop_cuda_release_idle() {
  return guarded([&] { at::getDeviceAllocator(c10::kCUDA)->emptyCache(); });
}

char* nhop_cuda_peak_bytes(int gpu, int64_t* result) {
  return guarded([&] {
    *result = at::getDeviceAllocator(c10::kCUDA)->getDeviceStats(gpu).allocated_bytes[0].peak;
  });
}

char* nhop_graph_new(void** result) {
  return guarded([&] {
    TORCH_CHECK(graph_methods.destroy, "libtorch's CUDA backend is not loaded");
    auto storage = std::make_unique<GraphStorage>();
    graph_methods.construct(storage.get(), false);
    *result = storage.release();
  });
}

// Thread-local, so that other threads may go on calling CUDA meanwhile.
char* nhop_graph_begin(void* graph, uint64_t pool) {
  return guarded([&] { graph_methods.begin(graph, {0, pool}, kCaptureModeThreadLocal); });
}

char* nhop_graph_end(void* graph) {
  return guarded([&] { graph_methods.end(graph); });
}

char* nhop_graph_replay(void* graph) {
  return guarded([&] { graph_methods.replay(graph); });
}

void nhop_graph_free(void* graph) {
  graph_methods.destroy(graph);
  delete static_cast<GraphStorage*>(graph);
}

}  // extern "C"
