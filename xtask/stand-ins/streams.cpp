#include "streams.h"

#include "capture.h"

namespace stand_in {
namespace {

// A thread that asks this often about a GPU's newest work is spinning on it.
constexpr int kSpin = 64;

// How much work a GPU has been given, and how much of that the host has waited for.
struct Progress {
  uint64_t queued, drained;
} progress[kGpus];

// Whether the host can go on, after asking about the first `after` pieces of `gpu`'s work.
bool reach(int gpu, uint64_t after, bool blocks, const std::string& call) {
  auto [queued, drained] = progress[gpu];
  if (after <= drained) return true;
  if (after < queued) return log("pace", call), true;
  // One look at the newest work blocks nobody, and on a busy GPU finds it unfinished.
  thread_local uint64_t polled;
  thread_local int polls;
  polls = polled == after ? polls + 1 : 1, polled = after;
  if (!blocks && polls < kSpin) return false;
  return wait(gpu, call), true;
}

bool reach(Stream& stream, bool blocks, const std::string& call) {
  Lock lock;
  check_uncaptured(stream, call);
  check_safe(call);
  // The legacy stream also waits for others.
  if (stream.is_busy || stream.number == 0) {
    stream.is_busy = !reach(stream.gpu, progress[stream.gpu].queued, blocks, call);
  }
  return !stream.is_busy;
}

bool reach(const Event& event, bool blocks, const char* call) {
  Lock lock;
  if (event.capture) broken(std::string(call) + " on an event that was recorded in a capture");
  check_safe(call);
  return event.gpu == kNoGpu || reach(event.gpu, event.after, blocks, call);
}

}  // namespace

Stream* new_stream() {
  Lock lock;
  static int count;
  log("stream", "create", 0, ++count);
  return new Stream{count, current_gpu(), nullptr, {}};
}

void destroy(Stream* stream) {
  Lock lock;
  if (stream->capture) broken("a stream is destroyed while it is being captured");
  log("stream", "destroy", 0, stream->number);
  delete stream;
}

Stream& stream_of(const void* handle) {
  if (handle == cudaStreamPerThread) unimplemented("the per-thread default stream");
  if (handle && handle != cudaStreamLegacy) return *static_cast<Stream*>(const_cast<void*>(handle));
  Lock lock;
  static Stream* const legacy = new Stream[kGpus];
  Stream& stream = legacy[current_gpu()];
  stream.gpu = current_gpu();
  return stream;
}

Event* new_event() { return log("event", "create"), new Event; }

void queue(Stream& stream, const Work& work, How how) {
  Lock lock;
  if (stream.capture) return add_node(stream, work);
  check_not_left_out(stream, work.name);
  log(work.kind, work.name, work.amount, stream.number, how);
  progress[stream.gpu].queued++, stream.is_busy = true;
  if (work.effect) work.effect();
}

void launch(Stream& stream, const std::string& kernel, dim3 grid, dim3 block) {
  const cudaDeviceProp& gpu = properties();
  uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z, threads = block.x * block.y * block.z;
  auto fits = [](dim3 size, const int* most) {
    return size.x <= unsigned(most[0]) && size.y <= unsigned(most[1]) && size.z <= unsigned(most[2]);
  };
  if (!blocks || !threads || threads > uint64_t(gpu.maxThreadsPerBlock) ||
      !fits(grid, gpu.maxGridSize) || !fits(block, gpu.maxThreadsDim)) {
    broken("an empty or oversized launch of " + kernel);
  }
  if (stream.gpu != current_gpu()) broken("a launch on another GPU's stream of " + kernel);
  queue(stream, {"kernel", kernel, blocks});
}

void record(Event& event, Stream& stream) {
  Lock lock;
  log("event", "record", 0, stream.number, stream.capture ? How::Captured : How::Called);
  event = {stream.gpu, progress[stream.gpu].queued, stream.capture, stream.position};
}

void order_after(Stream& stream, const Event& event, unsigned flags) {
  Lock lock;
  if (flags != cudaEventWaitDefault) unimplemented("a wait for an external event");
  if (event.gpu != kNoGpu && (stream.capture || event.capture)) add_edge(stream, event);
  stream.is_busy |= !stream.capture;
  log("event", "order", 0, stream.number, stream.capture ? How::Captured : How::Called);
}

void wait(int gpu, const std::string& call) {
  Lock lock;
  auto& [queued, drained] = progress[gpu];
  if (drained < queued) log("wait", call + caller());
  drained = queued;
}

void synchronize_gpu(const char* call) {
  Lock lock;
  if (is_capturing(current_gpu())) broken(std::string(call) + " while a stream is being captured");
  wait(current_gpu(), call);
}

void synchronize(Stream& stream, const std::string& call) { reach(stream, true, call); }
void synchronize(const Event& event, const char* call) { reach(event, true, call); }
bool poll(Stream& stream, const char* call) { return reach(stream, false, call); }
bool poll(const Event& event, const char* call) { return reach(event, false, call); }

}  // namespace stand_in
