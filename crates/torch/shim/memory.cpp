// A CPU allocator that reuses large buffers, and tensors over memory that Rust owns.

#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "shim.h"

namespace {

constexpr size_t kPage = 4 << 10, kHugePage = 2 << 20, kLarge = 128 << 10;

// malloc returns large blocks to the system, so each step would fault all its pages in again.
class Pool {
 public:
  void* take(size_t bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    auto best = idle.end();
    for (auto block = idle.begin(); block != idle.end(); ++block) {
      bool fits = block->size >= bytes && block->size / 2 <= bytes;
      if (fits && (best == idle.end() || block->size <= best->size)) best = block;
    }
    Block block = best == idle.end() ? map(bytes) : *best;
    if (best != idle.end()) idle.erase(best);
    used[block.start] = block.size;
    used_bytes += block.size;
    peak_bytes = std::max(peak_bytes, used_bytes);
    return block.start;
  }

  bool give_back(void* start) {
    if (reinterpret_cast<uintptr_t>(start) % kPage != 0) return false;
    std::lock_guard<std::mutex> lock(mutex);
    auto entry = used.find(start);
    if (entry == used.end()) return false;
    idle.push_back({start, entry->second});
    used_bytes -= entry->second;
    used.erase(entry);
    return true;
  }

  void release_idle() {
    std::lock_guard<std::mutex> lock(mutex);
    shrink_to(0);
    peak_bytes = used_bytes;
  }

 private:
  struct Block {
    void* start;
    size_t size;
  };

  Block map(size_t bytes) {
    // Batches differ a little in size; the margin lets the next one fit.
    size_t unit = bytes < kHugePage ? kPage : kHugePage;
    size_t size = (bytes + bytes / 16 + unit - 1) / unit * unit;
    shrink_to(2 * std::max(peak_bytes, used_bytes + size) - size);
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK(start != MAP_FAILED, "out of memory for a tensor of ", bytes,
                " bytes; lower --batch-size, --fanouts or --hidden");
    madvise(start, size, MADV_HUGEPAGE);
    mapped_bytes += size;
    return {start, size};
  }

  // Unmaps the blocks that have been idle longest.
  void shrink_to(size_t limit) {
    for (; mapped_bytes > limit && !idle.empty(); idle.pop_front()) {
      munmap(idle.front().start, idle.front().size);
      mapped_bytes -= idle.front().size;
    }
  }

  std::mutex mutex;
  std::list<Block> idle;
  std::unordered_map<void*, size_t> used;
  size_t used_bytes = 0, peak_bytes = 0, mapped_bytes = 0;
};

// Never destroyed: tensors may outlive static destructors.
Pool& pool() {
  static Pool* instance = new Pool;
  return *instance;
}

struct PoolAllocator final : c10::Allocator {
  static void release(void* start) {
    if (!pool().give_back(start)) c10::free_cpu(start);
  }
  c10::DataPtr allocate(size_t bytes) override {
    void* start = bytes < kLarge ? c10::alloc_cpu(bytes) : pool().take(bytes);
    return {start, start, release, c10::DeviceType::CPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

extern "C" void nhop_reuse_buffers() { c10::SetCPUAllocator(new PoolAllocator, /*priority=*/1); }

extern "C" void nhop_release_buffers() { pool().release_idle(); }

// `gpu` is negative for host memory. `drop(owner)` is called once the last view is gone.
extern "C" char* nhop_borrow(void* start, int64_t bytes, int gpu, void* owner, void (*drop)(void*),
                             at::Tensor** result) {
  return guarded([&] {
    std::shared_ptr<void> kept(owner, drop);
    auto device = gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, gpu);
    auto options = at::TensorOptions(at::kByte).device(device);
    *result = new at::Tensor(at::from_blob(start, {bytes}, [kept](void*) {}, options, device));
  });
}
