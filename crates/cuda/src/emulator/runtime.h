// What compiled kernels and the emulator's runtime know of each other.

#include <stddef.h>
#include <stdint.h>

namespace emulator {

// `kind` is 'p' for a pointer to `bytes` bytes, 'i' for u32, 'l' for u64 and 'f' for float.
struct Argument {
  uint64_t bits, bytes;
  char kind;
};

struct Index {
  unsigned x;
};
extern Index thread, block, grid;

// Runs `body` once for each thread. `kinds` lists what the kernel takes. Returns null or the fault.
const char* launch(void (*body)(const Argument*), const char* kinds, unsigned blocks,
                   const Argument* arguments, size_t count);

void barrier();

// Waits for the lanes in `mask`, and returns what each of the warp's 32 gave.
const uint64_t* exchange(unsigned mask, uint64_t value);

}  // namespace emulator
