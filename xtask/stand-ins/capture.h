// Stream capture and its rules. Callers of the checks and of `add_` hold the `Lock`.
#pragma once

#include <thread>
#include <vector>

#include "streams.h"

namespace stand_in {

using Graph = std::vector<Work>;

struct Capture {
  uint64_t id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  // The stream that began it comes first. There are none once it has ended.
  std::vector<Stream*> streams;
  // Owned by the caller who ends the capture.
  Graph* graph;
};

void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
Graph* end_capture(Stream& stream);
void replay(const Graph& graph, Stream& stream);
void exchange_capture_mode(cudaStreamCaptureMode& mode);

void add_node(Stream& stream, const Work& work);
void add_edge(Stream& stream, const Event& event);

bool is_capturing(int gpu);

// For a call that needs `stream` to be running its work.
void check_uncaptured(const Stream& stream, const std::string& call);
// For a call that CUDA deems "potentially unsafe" beside a capture, such as an allocation.
void check_safe(const std::string& call);
// For work on a stream that is not being captured.
void check_not_left_out(const Stream& stream, const std::string& work);

}  // namespace stand_in
