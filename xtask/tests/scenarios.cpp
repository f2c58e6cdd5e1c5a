// A program that uses CUDA rightly and wrongly, in place of nhop. Its first argument names a scenario.

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include <functional>
#include <map>
#include <string>
#include <thread>

extern "C" void __cudaRegisterFunction(void**, const char*, char*, const char*, int, uint3*, uint3*,
                                       dim3*, dim3*, int*);

namespace {

constexpr size_t kBytes = 1 << 20;
const char kAdam[] = "adam", kOther[] = "other";

cudaStream_t first, second;
cudaEvent_t event;
void *device, *pinned;
char pageable[kBytes];

void require(bool holds) {
  if (!holds) exit(1);
}

void launch(cudaStream_t stream, const char* kernel = kOther, unsigned blocks = 1) {
  cudaLaunchKernel(kernel, blocks, 256, nullptr, 0, stream);
}

void copy(void* to, const void* from, size_t bytes = 8) {
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, first);
}

void order(cudaStream_t later, cudaStream_t earlier) {
  cudaEventRecord(event, earlier), cudaStreamWaitEvent(later, event);
}

void begin(cudaStream_t stream = first, cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
  cudaStreamBeginCapture(stream, mode);
}

cudaGraphExec_t end(cudaStream_t stream = first) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamEndCapture(stream, &graph), cudaGraphInstantiateWithFlags(&executable, graph);
  return cudaGraphDestroy(graph), executable;
}

void allocate() {
  void* more;
  cudaMalloc(&more, 8);
}

void elsewhere(void (*task)()) { std::thread(task).join(); }

// All that the rules allow, in and beside a capture.
void lawful() {
  begin(), copy(device, pinned), order(second, first), launch(second), order(first, second);
  elsewhere(allocate);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode), allocate(), cudaThreadExchangeStreamCaptureMode(&mode);
  cudaGraphExec_t graph = end();
  // The captured copy happens only in a replay.
  *static_cast<char*>(pinned) = 7;
  copy(pageable, device), require(pageable[0] == 0);
  cudaGraphLaunch(graph, first), cudaMemsetAsync(static_cast<char*>(device) + 1, 9, 1, first);
  copy(pageable, device), require(pageable[0] == 7 && pageable[1] == 9 && pageable[2] == 0);
}

// Steps with the flaw that $FLAW names.
void train() {
  std::string flaw = getenv("FLAW");
  begin(), launch(first);
  cudaGraphExec_t graph = end();
  for (int step = 0; step < 30; step++) {
    flaw == "eager" ? launch(first) : void(cudaGraphLaunch(graph, first));
    if (flaw == "waits" && step % 10 == 5) cudaStreamSynchronize(first);
    if (flaw == "copies") copy(device, pinned, kBytes);
    for (int more = 0; flaw == "launches" && more < 500; more++) launch(first);
    if (flaw == "rule" && step == 29) begin(), allocate();
    launch(first, kAdam);
  }
}

const std::map<std::string, std::function<void()>> kScenarios = {
    {"lawful", lawful},
    {"train", train},

    {"stream-sync", [] { cudaStreamSynchronize(first), cudaStreamSynchronize(first); }},
    {"idle-stream-sync", [] { cudaStreamSynchronize(second); }},
    {"ordered-stream-sync", [] { order(second, first), cudaStreamSynchronize(second); }},
    {"device-sync", [] { cudaDeviceSynchronize(); }},
    {"blocking-copy", [] { cudaMemcpy(pinned, device, 8, cudaMemcpyDefault); }},
    {"pageable-copy", [] { copy(pageable, device); }},
    {"pinned-copy", [] { copy(pinned, device); }},
    {"free", [] { cudaFree(device); }},
    {"last-event-sync", [] { cudaEventRecord(event, first), cudaEventSynchronize(event); }},
    {"earlier-event-sync",
     [] { cudaEventRecord(event, first), launch(second), cudaEventSynchronize(event); }},
    {"one-poll", [] { cudaEventRecord(event, first), require(cudaEventQuery(event) == cudaErrorNotReady); }},
    {"spin", [] { for (cudaEventRecord(event, first); cudaEventQuery(event) != cudaSuccess;); }},

    {"captured-stream-sync", [] { begin(), cudaStreamSynchronize(first); }},
    {"captured-stream-query", [] { begin(), cudaStreamQuery(first); }},
    {"other-stream-sync", [] { begin(), cudaStreamSynchronize(second); }},
    {"captured-device-sync", [] { begin(), elsewhere([] { cudaDeviceSynchronize(); }); }},
    {"captured-allocation", [] { begin(), allocate(); }},
    {"captured-free", [] { begin(), cudaFree(device); }},
    {"global-allocation", [] { begin(first, cudaStreamCaptureModeGlobal), elsewhere(allocate); }},
    {"captured-event-query", [] { begin(), cudaEventRecord(event, first), end(), cudaEventQuery(event); }},
    {"captured-pageable-copy", [] { begin(), copy(device, pageable); }},
    {"legacy-work", [] { begin(), elsewhere([] { launch(nullptr); }); }},
    {"legacy-capture", [] { begin(nullptr); }},
    {"legacy-fork", [] { begin(), order(nullptr, first); }},
    {"left-out", [] { begin(), launch(second); }},
    {"unjoined", [] { begin(), order(second, first), order(first, second), launch(second), end(); }},
    {"outside-event", [] { cudaEventRecord(event, second), begin(), cudaStreamWaitEvent(first, event); }},
    {"ended-event", [] { begin(), cudaEventRecord(event, first), end(), cudaStreamWaitEvent(second, event); }},
    {"merge", [] { begin(first), begin(second), order(first, second); }},
    {"nested", [] { begin(), begin(); }},
    {"ended-on-fork", [] { begin(), order(second, first), end(second); }},
    {"ended-elsewhere", [] { begin(), elsewhere([] { end(); }); }},
    {"captured-destroy", [] { begin(), cudaStreamDestroy(first); }},
    {"captured-replay",
     [] {
       cudaGraphExec_t graph = (begin(), end());
       begin(), cudaGraphLaunch(graph, first);
     }},
    {"freed-before-replay",
     [] {
       cudaGraphExec_t graph = (begin(), copy(device, pinned), end());
       cudaFreeHost(pinned), cudaGraphLaunch(graph, first);
     }},
    {"long-copy", [] { copy(static_cast<char*>(device) + 1, pinned, kBytes); }},
    {"empty-launch", [] { launch(first, kOther, 0); }},
    {"other-gpu", [] { cudaSetDevice(1), launch(first); }},
    {"unimplemented", [] { cudaMallocAsync(&device, 8, first); }},
};

}  // namespace

int main(int, char** arguments) {
  // The trace imports data, and asks for help, without the stand-ins.
  if (!getenv("NHOP_STAND_IN_LOGS")) return 0;
  for (const char* kernel : {kAdam, kOther}) {
    __cudaRegisterFunction(nullptr, kernel, nullptr, kernel, 0, nullptr, nullptr, nullptr, nullptr, nullptr);
  }
  for (cudaStream_t* stream : {&first, &second}) cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, 0);
  cudaEventCreate(&event), cudaMalloc(&device, kBytes), cudaHostAlloc(&pinned, kBytes, 0);
  launch(first);
  kScenarios.at(arguments[1])();
}
