// Precedes every program. Kernels include no headers, so that they need no CUDA toolkit.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// Every kernel is launched with blocks of BLOCK threads in one dimension.
#define BLOCK 256u
#define WARP 32u
#define ALL_LANES 0xffffffffu
// The id of no node, which pads lists of nodes.
#define NONE 0xffffffffu

#define KERNEL extern "C" __global__ void
#define DEVICE static __device__ __forceinline__

DEVICE u64 thread_index() { return (u64)blockIdx.x * BLOCK + threadIdx.x; }
DEVICE u64 warp_index() { return thread_index() / WARP; }
DEVICE u32 lane_index() { return threadIdx.x % WARP; }

// The sum over the warp, with the same bits in every lane. All lanes must call it.
template <class T>
DEVICE T warp_sum(T value) {
  for (u32 gap = WARP / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
  return value;
}
