// Streams and events, and what counts as a wait. Work takes effect as it is queued.
#pragma once

#include <stdint.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "device.h"
#include "log.h"

namespace stand_in {

struct Capture;

// Something for a GPU to do. Only copies and fills have an `effect`.
struct Work {
  const char* kind;
  std::string name;
  uint64_t amount;
  std::function<void()> effect = nullptr;
};

// A point in a capture: for each stream by number, how much of its work comes before.
using Position = std::map<int, uint64_t>;

struct Stream {
  // A GPU's legacy stream is number 0.
  int number = 0, gpu = 0;
  std::shared_ptr<Capture> capture;
  Position position;
  // Whether it has been given anything since the host last waited for it.
  bool is_busy = false;
};

struct Event {
  int gpu = kNoGpu;
  // How much work its GPU had been given when it was recorded.
  uint64_t after = 0;
  // The capture in which it was last recorded.
  std::shared_ptr<Capture> capture;
  Position position;
};

Stream* new_stream();
void destroy(Stream* stream);
// The stream behind a `cudaStream_t` or `CUstream`.
Stream& stream_of(const void* handle);

Event* new_event();

void queue(Stream& stream, const Work& work, How how = How::Called);
void launch(Stream& stream, const std::string& kernel, dim3 grid, dim3 block);
void record(Event& event, Stream& stream);
void order_after(Stream& stream, const Event& event, unsigned flags);

// The host blocks until `gpu` has drained. Waits with no work queued between them count as one.
void wait(int gpu, const std::string& call);

void synchronize_gpu(const char* call);
void synchronize(Stream& stream, const std::string& call);
void synchronize(const Event& event, const char* call);
// Whether the poll finds the work done.
bool poll(Stream& stream, const char* call);
bool poll(const Event& event, const char* call);

}  // namespace stand_in
