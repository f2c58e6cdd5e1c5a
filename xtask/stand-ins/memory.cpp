#include "memory.h"

#include <string.h>
#include <sys/mman.h>

#include "capture.h"

namespace stand_in {
namespace {

size_t used[kGpus];

// By start. Never destroyed, since libtorch frees while the process exits.
std::map<uintptr_t, Range>& ranges() {
  static auto& all = *new std::map<uintptr_t, Range>;
  return all;
}

const char* name_of(Memory memory) { return memory == Memory::Device ? "device" : "pinned"; }

Memory memory_of(const void* start, size_t bytes) {
  Range range = range_at(start);
  if (bytes > range.bytes) broken("a copy or fill runs past the end of an allocation");
  return range.memory;
}

// A graph may be replayed after its memory is gone.
void check_still(Memory memory, const void* start, size_t bytes) {
  if (memory_of(start, bytes) != memory) broken("a graph copies or fills memory that has been freed");
}

}  // namespace

void* allocate(Memory memory, size_t bytes, const char* call) {
  Lock lock;
  check_safe(call);
  if (memory == Memory::Device && bytes > free_bytes()) return nullptr;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  if (memory == Memory::Device) used[current_gpu()] += bytes;
  ranges()[uintptr_t(start)] = {memory, current_gpu(), bytes};
  return log("allocate", name_of(memory), bytes), start;
}

bool pin(void* start, size_t bytes, const char* call) {
  Lock lock;
  check_safe(call);
  auto next = ranges().lower_bound(uintptr_t(start));
  bool reaches_next = next != ranges().end() && next->first < uintptr_t(start) + bytes;
  if (reaches_next || range_at(start).memory != Memory::Pageable) return false;
  ranges()[uintptr_t(start)] = {Memory::Registered, current_gpu(), bytes};
  return log("allocate", "registered", bytes), true;
}

void release(Memory memory, void* start, const char* call) {
  Lock lock;
  check_safe(call);
  auto found = ranges().find(uintptr_t(start));
  if (found == ranges().end() || found->second.memory != memory) {
    broken(std::string(call) + " of memory that is not its to release");
  }
  Range range = found->second;
  ranges().erase(found);
  wait(range.gpu, call);
  log("free", memory == Memory::Registered ? "registered" : name_of(memory), range.bytes);
  if (memory == Memory::Device) used[range.gpu] -= range.bytes;
  if (memory != Memory::Registered) munmap(start, range.bytes);
}

size_t free_bytes() {
  Lock lock;
  return properties().totalGlobalMem - used[current_gpu()];
}

Range range_at(const void* address) {
  Lock lock;
  auto next = ranges().upper_bound(uintptr_t(address));
  if (next != ranges().begin()) {
    auto [start, range] = *--next;
    size_t offset = uintptr_t(address) - start;
    if (offset < range.bytes) return {range.memory, range.gpu, range.bytes - offset};
  }
  return {Memory::Pageable, kNoGpu, SIZE_MAX};
}

void copy(Stream& stream, void* to, const void* from, size_t bytes, const char* call) {
  if (bytes == 0) return;
  Lock lock;
  Memory target = memory_of(to, bytes), source = memory_of(from, bytes);
  if (stream.capture && (target == Memory::Pageable || source == Memory::Pageable)) {
    broken(std::string(call) + " of pageable memory in a capture");
  }
  static const char* const directions[2][2] = {{"on host", "to device"}, {"to host", "on device"}};
  const char* direction = directions[source == Memory::Device][target == Memory::Device];
  queue(stream, {"copy", direction, bytes, [=] {
                   check_still(target, to, bytes), check_still(source, from, bytes);
                   memmove(to, from, bytes);
                 }});
  if (target == Memory::Pageable) synchronize(stream, std::string(call) + " to pageable memory");
}

void copy_and_block(void* to, const void* from, size_t bytes, const char* call) {
  Lock lock;
  copy(stream_of(nullptr), to, from, bytes, call);
  if (range_at(to).memory != Memory::Device || range_at(from).memory != Memory::Device) {
    wait(current_gpu(), call);
  }
}

void fill(Stream& stream, void* to, int byte, size_t bytes) {
  if (bytes == 0) return;
  Lock lock;
  Memory target = memory_of(to, bytes);
  if (target == Memory::Pageable) broken("a fill of pageable memory");
  queue(stream, {"fill", "fill", bytes, [=] {
                   check_still(target, to, bytes);
                   memset(to, byte, bytes);
                 }});
}

}  // namespace stand_in
