// Zeros for every new tensor on a GPU.
//
// No kernel runs, so a block that libtorch's allocator hands out again would show what was last
// copied into it, and a size read from there would be garbage. The allocator reports each block to
// the profiler through this function of libc10's, which the preloaded library takes over.

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory.h"

namespace c10 {

struct Device {
  int8_t type, index;
};

// `bytes` is negative when the block is returned.
void reportMemoryUsageToProfiler(void* start, int64_t bytes, size_t, size_t, Device) {
  if (bytes <= 0 || stand_in::range_at(start).memory != stand_in::Memory::Device) return;
  // Whole pages are dropped instead of written, so that a large tensor costs no memory.
  uintptr_t page = getpagesize(), first = uintptr_t(start), end = first + bytes;
  uintptr_t low = (first + page - 1) / page * page, high = end / page * page;
  if (low < high && madvise(reinterpret_cast<void*>(low), high - low, MADV_DONTNEED) == 0) {
    memset(start, 0, low - first);
    memset(reinterpret_cast<void*>(high), 0, end - high);
  } else {
    memset(start, 0, bytes);
  }
}

}  // namespace c10
