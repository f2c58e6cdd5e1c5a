#include "capture.h"

#include <algorithm>

namespace stand_in {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

// Never destroyed, since libtorch calls CUDA while the process exits.
std::vector<Capture*>& under_way() {
  static auto& captures = *new std::vector<Capture*>;
  return captures;
}

template <class Test>
bool any_capture(Test test) {
  return std::any_of(under_way().begin(), under_way().end(), test);
}

bool is_own(const Capture* capture) { return capture->thread == std::this_thread::get_id(); }

}  // namespace

void begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  Lock lock;
  if (stream.number == 0) broken("the legacy stream cannot be captured");
  if (stream.capture) broken("a capture begins on a stream that is already in one");
  static uint64_t count;
  stream.capture.reset(new Capture{++count, mode, std::this_thread::get_id(), {&stream}, new Graph});
  under_way().push_back(stream.capture.get());
  log("capture", "begin", 0, stream.number);
}

Graph* end_capture(Stream& stream) {
  Lock lock;
  std::shared_ptr<Capture> capture = stream.capture;
  if (!capture || capture->streams[0] != &stream) {
    broken("a capture ends on a stream that did not begin it");
  }
  if (capture->mode != cudaStreamCaptureModeRelaxed && !is_own(capture.get())) {
    broken("a capture ends on a thread that did not begin it");
  }
  for (Stream* fork : capture->streams) {
    if (stream.position[fork->number] < fork->position[fork->number]) {
      broken("a capture ends with unjoined work on stream " + std::to_string(fork->number));
    }
  }
  for (Stream* member : capture->streams) member->capture = nullptr, member->position.clear();
  capture->streams.clear();
  under_way().erase(std::find(under_way().begin(), under_way().end(), capture.get()));
  log("capture", "end", capture->graph->size(), stream.number);
  return capture->graph;
}

void replay(const Graph& graph, Stream& stream) {
  Lock lock;
  check_uncaptured(stream, "a graph's launch");
  queue(stream, {"graph", "launch", graph.size()});
  for (const Work& node : graph) queue(stream, node, How::Replayed);
}

void exchange_capture_mode(cudaStreamCaptureMode& mode) { std::swap(mode, thread_mode); }

void add_node(Stream& stream, const Work& work) {
  log(work.kind, work.name, work.amount, stream.number, How::Captured);
  stream.capture->graph->push_back(work);
  stream.position[stream.number]++;
}

void add_edge(Stream& stream, const Event& event) {
  if (!event.capture) broken("a captured stream waits for an event from outside its capture");
  if (event.capture->streams.empty()) broken("a stream waits for an event of a capture that has ended");
  if (stream.number == 0) broken("the legacy stream waits for a captured event");
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(&stream);
  }
  if (stream.capture != event.capture) broken("an event would merge two captures");
  for (auto [number, count] : event.position) {
    stream.position[number] = std::max(stream.position[number], count);
  }
}

bool is_capturing(int gpu) {
  return any_capture([&](const Capture* capture) { return capture->streams[0]->gpu == gpu; });
}

void check_uncaptured(const Stream& stream, const std::string& call) {
  if (stream.capture) broken(call + " on a stream that is being captured");
  if (stream.number == 0 && is_capturing(stream.gpu)) {
    broken("the legacy stream is used during a capture, for " + call);
  }
}

void check_safe(const std::string& call) {
  auto forbids = [](const Capture* capture) {
    if (is_own(capture)) return capture->mode != cudaStreamCaptureModeRelaxed;
    return capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
  };
  if (thread_mode != cudaStreamCaptureModeRelaxed && any_capture(forbids)) {
    broken(call + " during a capture, outside relaxed mode");
  }
}

// Stricter than CUDA, which runs such work once and silently leaves it out of every replay.
void check_not_left_out(const Stream& stream, const std::string& work) {
  check_uncaptured(stream, work);
  if (any_capture(is_own)) broken("a capturing thread queues work outside its capture: " + work);
}

}  // namespace stand_in
