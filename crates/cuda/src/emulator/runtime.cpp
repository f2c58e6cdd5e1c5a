// Runs a kernel on the host: block after block, with a fibre for each thread.
//
// A fibre runs until it reaches a barrier or a warp operation. Blocks, warps and lanes take their
// turns in orders drawn from a seed, and a warp may run far ahead of the others, so a kernel that
// relies on an order gives wrong results. A launch fails if a thread touches memory outside the
// arguments, its own stack and the program's statics, makes a misaligned access, indexes past an
// array, or waits for threads that never come.

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// The bounds of this library in memory, from the linker.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace emulator {

Index thread, block, grid;

namespace {

constexpr unsigned kThreads = 256, kLanes = 32, kWarps = kThreads / kLanes, kStack = 64 << 10;

enum class State { Ready, AtBarrier, AtWarp, Done };

struct Fibre {
  jmp_buf context;
  State state;
  unsigned mask;
  uint64_t value;
  alignas(64) char stack[kStack];
};

Fibre fibres[kThreads];
uint64_t exchanged[kThreads];
jmp_buf scheduler;
bool started;
char fault[200];

void (*body)(const Argument*);
const Argument* arguments;
size_t argument_count;

uint64_t random_state;

// A number below `count`, by SplitMix64.
unsigned draw(unsigned count) {
  uint64_t bits = random_state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits >> 32) * count >> 32;
}

// Fills `order` with the numbers below `count`, shuffled.
void draw_order(unsigned* order, unsigned count) {
  for (unsigned next = 0; next < count; next++) {
    unsigned place = draw(next + 1);
    order[next] = next;
    order[next] = order[place], order[place] = next;
  }
}

// Drawn for each launch. Each turn of a warp varies it, which is cheaper than a new one.
unsigned lane_order[kLanes];

// Not inlined, so that no caller's registers are live across the jump.
__attribute__((noinline)) void suspend(State state) {
  fibres[thread.x].state = state;
  if (!_setjmp(fibres[thread.x].context)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) void resume(unsigned index) {
  thread.x = index;
  if (!_setjmp(scheduler)) _longjmp(fibres[index].context, 1);
}

void fibre_main() {
  for (;;) {
    suspend(State::Done);
    body(arguments);
  }
}

__attribute__((noinline)) void start_fibre(unsigned index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibres[index].stack;
  context.uc_stack.ss_size = kStack;
  makecontext(&context, fibre_main, 0);
  thread.x = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

[[noreturn]] void fail(const char* format, ...) {
  int length = snprintf(fault, sizeof fault, "thread %u of block %u ", thread.x, block.x);
  va_list values;
  va_start(values, format);
  vsnprintf(fault + length, sizeof fault - length, format, values);
  va_end(values);
  _longjmp(scheduler, 1);
}

// Lets the lanes that wait with `first` go on, if all of them have come.
bool release_warp(unsigned first) {
  unsigned base = first / kLanes * kLanes, mask = fibres[first].mask;
  for (unsigned lane = 0; lane < kLanes; lane++) {
    const Fibre& other = fibres[base + lane];
    if ((mask >> lane & 1) && (other.state != State::AtWarp || other.mask != mask)) return false;
  }
  for (unsigned lane = 0; lane < kLanes; lane++) {
    if (!(mask >> lane & 1)) continue;
    exchanged[base + lane] = fibres[base + lane].value;
    fibres[base + lane].state = State::Ready;
  }
  return true;
}

// Runs each of a warp's lanes that can run, and tells whether any can then go on.
bool run_warp(unsigned warp) {
  unsigned base = warp * kLanes, variation = draw(kLanes * kLanes);
  for (unsigned turn = 0; turn < kLanes; turn++) {
    unsigned index = base + (lane_order[turn ^ variation % kLanes] ^ variation / kLanes);
    if (fibres[index].state == State::Ready) resume(index);
    if (fault[0]) return false;
  }
  bool released = false;
  for (unsigned index = base; index < base + kLanes; index++) {
    if (fibres[index].state == State::AtWarp) released |= release_warp(index);
  }
  return released;
}

// Runs the block until no thread can go on. A warp keeps its turn seven times in eight.
void run_to_barrier() {
  unsigned running[kWarps];
  draw_order(running, kWarps);
  for (unsigned count = kWarps, at = 0; count > 0 && !fault[0];) {
    if (!run_warp(running[at])) {
      running[at] = running[--count];
    } else if (draw(8) > 0) {
      continue;
    }
    at = draw(count);
  }
}

void run_block() {
  for (;;) {
    for (Fibre& fibre : fibres) fibre.state = State::Ready;
    run_to_barrier();
    unsigned done = 0, at_barrier = 0;
    for (const Fibre& fibre : fibres) {
      done += fibre.state == State::Done;
      at_barrier += fibre.state == State::AtBarrier;
    }
    if (fault[0] || done == kThreads) return;
    if (at_barrier < kThreads) {
      snprintf(fault, sizeof fault, "threads of block %u wait for others that never come", block.x);
      return;
    }
  }
}

bool inside(uintptr_t address, size_t size, uintptr_t start, size_t bytes) {
  return address >= start && size <= bytes && address - start <= bytes - size;
}

void check(uintptr_t address, size_t size, const char* verb) {
  if (inside(address, size, uintptr_t(__ehdr_start), _end - __ehdr_start)) return;
  if (inside(address, size, uintptr_t(arguments), argument_count * sizeof(Argument))) return;
  for (size_t i = 0; i < argument_count; i++) {
    if (!inside(address, size, arguments[i].bits, arguments[i].bytes)) continue;
    if (address % (size & -size) != 0) fail("%s %zu misaligned bytes of argument %zu", verb, size, i);
    return;
  }
  fail("%s %zu bytes out of bounds", verb, size);
}

}  // namespace

const char* launch(void (*kernel)(const Argument*), const char* kinds, unsigned blocks,
                   const Argument* given, size_t count) {
  if (strlen(kinds) != count) return "it takes another number of arguments";
  for (size_t i = 0; i < count; i++) {
    if (given[i].kind == kinds[i]) continue;
    snprintf(fault, sizeof fault, "argument %zu has the wrong type", i);
    return fault;
  }
  if (!started) {
    for (unsigned index = 0; index < kThreads; index++) start_fibre(index);
  }
  body = kernel, arguments = given, argument_count = count, grid.x = blocks, fault[0] = 0;
  auto block_order = static_cast<unsigned*>(malloc((blocks + size_t(1)) * sizeof(unsigned)));
  if (!block_order) return "the host has no memory for its blocks";
  draw_order(block_order, blocks), draw_order(lane_order, kLanes);
  for (unsigned turn = 0; !fault[0] && turn < blocks; turn++) block.x = block_order[turn], run_block();
  free(block_order);
  // After a fault the fibres are in the middle of a kernel, and must start afresh.
  started = !fault[0];
  return fault[0] ? fault : nullptr;
}

void barrier() { suspend(State::AtBarrier); }

const uint64_t* exchange(unsigned mask, uint64_t value) {
  if (!(mask >> thread.x % kLanes & 1)) fail("is not in the mask of its warp operation");
  fibres[thread.x].mask = mask;
  fibres[thread.x].value = value;
  suspend(State::AtWarp);
  return exchanged + thread.x / kLanes * kLanes;
}

// Chooses the orders of the next launch.
extern "C" void nhop_seed(uint64_t seed) { random_state = seed; }

// The compiler's sanitiser instrumentation calls these.
extern "C" {
#define NHOP_CHECKS(size)                                                            \
  void __asan_load##size##_noabort(uintptr_t at) { check(at, size, "read"); } \
  void __asan_store##size##_noabort(uintptr_t at) { check(at, size, "wrote"); }
NHOP_CHECKS(1) NHOP_CHECKS(2) NHOP_CHECKS(4) NHOP_CHECKS(8) NHOP_CHECKS(16)
void __asan_loadN_noabort(uintptr_t at, size_t size) { check(at, size, "read"); }
void __asan_storeN_noabort(uintptr_t at, size_t size) { check(at, size, "wrote"); }
void __asan_handle_no_return() {}
void __ubsan_handle_out_of_bounds(void*, uintptr_t index) { fail("used index %zu, past an array", index); }
}

}  // namespace emulator
