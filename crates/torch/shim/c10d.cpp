// libtorch's key-value store and Gloo collectives.

#include <c10/util/Logging.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "shim.h"

using Store = c10::intrusive_ptr<c10d::Store>;
using Gloo = c10::intrusive_ptr<c10d::Backend>;
using Work = c10::intrusive_ptr<c10d::Work>;
using Milliseconds = std::chrono::milliseconds;

extern "C" {

// Serves on `listener`, which it then owns, unless that is negative.
char* nhop_store_connect(const char* host, uint16_t port, int listener, int64_t timeout,
                         Store** result) {
  return guarded([&] {
    // c10d logs a stack trace for each broken connection, which is an echo of what nhop reports.
    if (!getenv("TORCH_CPP_LOG_LEVEL")) FLAGS_caffe2_log_level = c10::GLOG_FATAL;
    c10d::TCPStoreOptions options;
    options.port = port;
    options.isServer = listener >= 0;
    options.waitWorkers = false;
    options.timeout = Milliseconds(timeout);
    if (options.isServer) options.masterListenFd = listener;
    *result = new Store(c10::make_intrusive<c10d::TCPStore>(host, options));
  });
}

char* nhop_store_add(Store* store, const char* key, int64_t amount, int64_t* result) {
  return guarded([&] { *result = (*store)->add(key, amount); });
}

char* nhop_store_below(Store* store, const char* prefix, Store** result) {
  return guarded([&] { *result = new Store(c10::make_intrusive<c10d::PrefixStore>(prefix, *store)); });
}

char* nhop_store_set(Store* store, const char* key, const char* value) {
  return guarded([&] { (*store)->set(key, std::string(value)); });
}

// Leaves `result` null if the key is not set. The caller frees it.
char* nhop_store_get(Store* store, const char* key, char** result) {
  return guarded([&] {
    if ((*store)->check({key})) *result = strdup((*store)->get_to_str(key).c_str());
  });
}

void nhop_store_free(Store* store) { delete store; }

// `place` names a network interface, or else is an address of this host.
char* nhop_gloo_connect(Store* store, int rank, int size, const char* place, bool is_interface,
                        int64_t timeout, Gloo** result) {
  return guarded([&] {
    auto options = c10d::ProcessGroupGloo::Options::create(Milliseconds(timeout));
    options->devices.push_back(is_interface ? c10d::ProcessGroupGloo::createDeviceForInterface(place)
                                            : c10d::ProcessGroupGloo::createDeviceForHostname(place));
    options->threads = 1;
    *result = new Gloo(c10::make_intrusive<c10d::ProcessGroupGloo>(*store, rank, size, options));
  });
}

char* nhop_gloo_sum(Gloo* gloo, const at::Tensor* tensor, Work** result) {
  return guarded([&] {
    std::vector<at::Tensor> tensors{*tensor};
    *result = new Work((*gloo)->allreduce(tensors));
  });
}

char* nhop_gloo_broadcast(Gloo* gloo, const at::Tensor* tensor, int root, Work** result) {
  return guarded([&] {
    std::vector<at::Tensor> tensors{*tensor};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    *result = new Work((*gloo)->broadcast(tensors, options));
  });
}

// `sent` and `received` count rows, for each rank.
char* nhop_gloo_all_to_all(Gloo* gloo, const at::Tensor* input, const int64_t* sent,
                           const at::Tensor* output, const int64_t* received, Work** result) {
  return guarded([&] {
    at::Tensor from = *input, to = *output;
    int ranks = (*gloo)->getSize();
    std::vector<int64_t> from_rows(sent, sent + ranks), to_rows(received, received + ranks);
    *result = new Work((*gloo)->alltoall_base(to, from, to_rows, from_rows));
  });
}

void nhop_gloo_free(Gloo* gloo) { delete gloo; }

char* nhop_work_wait(Work* work, int64_t timeout, bool* done) {
  return guarded([&] {
    try {
      (*work)->wait(Milliseconds(timeout));
    } catch (const std::exception&) {
      // A wait that times out throws but leaves the work running; a real failure throws again.
    }
    *done = (*work)->isCompleted();
    if (*done) (*work)->wait();
  });
}

void nhop_work_free(Work* work) { delete work; }

}  // extern "C"
