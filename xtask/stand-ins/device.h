// The machine that the stand-ins pretend to have, and each thread's choice of GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

namespace stand_in {

constexpr int kGpus = 8, kNoGpu = -1, kVersion = 13000;

// Held throughout any call that touches memory, streams or events.
struct Lock : std::unique_lock<std::recursive_mutex> {
  Lock();
};

// An H100, with $NHOP_STAND_IN_MEMORY bytes if that is set.
const cudaDeviceProp& properties();

// The runtime and the driver number attributes alike.
int attribute(int which);

int resident_blocks(int threads);

// The GPU whose primary context is current on this thread, or `kNoGpu`.
int bound_gpu();
void bind(int gpu);
// As the runtime has it: a thread without a context gets GPU 0's.
int current_gpu();

bool& has_context(int gpu);

}  // namespace stand_in
