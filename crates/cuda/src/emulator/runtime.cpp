// Runs a kernel on the host: block after block, with a fibre for each thread.
//
// A fibre runs until it reaches a barrier or a warp operation. Blocks run last to first and threads
// in a scrambled order, so a kernel that relies on an order gives wrong results. A launch fails if
// a thread touches memory outside the arguments, its own stack and the program's statics, makes a
// misaligned access, indexes past an array, or waits for threads that never come.

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

// The bounds of this library in memory, from the linker.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace emulator {

Index thread, block, grid;

namespace {

constexpr unsigned kThreads = 256, kLanes = 32, kStack = 64 << 10;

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

void run_block() {
  for (Fibre& fibre : fibres) fibre.state = State::Ready;
  for (;;) {
    for (unsigned turn = 0; turn < kThreads; turn++) {
      unsigned index = (turn * 77 + block.x * 13 + 5) % kThreads;
      if (fibres[index].state == State::Ready) resume(index);
      if (fault[0]) return;
    }
    bool released = false;
    unsigned done = 0, at_barrier = 0;
    for (unsigned index = 0; index < kThreads; index++) {
      if (fibres[index].state == State::AtWarp) released |= release_warp(index);
      done += fibres[index].state == State::Done;
      at_barrier += fibres[index].state == State::AtBarrier;
    }
    if (done == kThreads) return;
    if (at_barrier == kThreads) {
      for (Fibre& fibre : fibres) fibre.state = State::Ready;
    } else if (!released) {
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
  for (block.x = blocks; !fault[0] && block.x-- > 0;) run_block();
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
