// NCCL. Ranks never meet: each is given what it would get if all the others held zeros.

#include <string.h>

#include "memory.h"

using namespace stand_in;

namespace {

using Status = int;
constexpr Status kSuccess = 0;

struct Id {
  char bytes[128];
};

struct Communicator {
  int rank, ranks, gpu;
};

// The size of each ncclDataType_t, from ncclInt8 to ncclBfloat16.
size_t bytes_of(size_t count, unsigned type) {
  static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  if (type >= std::size(sizes)) unimplemented("NCCL's type " + std::to_string(type));
  return count * sizes[type];
}

struct Bytes {
  const void* start;
  size_t count;
};

// Leaves `own` at `offset` in `result`, and zeros around it. Logs the larger of the two's sizes.
Status collect(const char* name, Communicator* communicator, cudaStream_t handle, Bytes sent, Bytes own,
               Bytes result, size_t offset = 0) {
  Stream& stream = stream_of(handle);
  if (stream.gpu != communicator->gpu) broken(std::string(name) + " on another GPU's stream");
  for (Bytes part : {sent, result}) {
    Range range = range_at(part.start);
    if (part.count > 0 && (range.memory == Memory::Pageable || range.bytes < part.count)) {
      broken(std::string(name) + " of memory that the GPU cannot reach");
    }
  }
  queue(stream, {"collective", name, std::max(sent.count, result.count), [=] {
                   if (result.count == 0) return;
                   char* to = static_cast<char*>(const_cast<void*>(result.start));
                   if (own.count > 0) memmove(to + offset, own.start, own.count);
                   memset(to, 0, offset);
                   memset(to + offset + own.count, 0, result.count - offset - own.count);
                 }});
  return kSuccess;
}

}  // namespace

extern "C" {

Status ncclGetVersion(int* version) { return *version = 22809, kSuccess; }
const char* ncclGetErrorString(Status) { return "no error"; }
Status ncclGetUniqueId(Id* id) { return *id = {}, kSuccess; }
Status ncclGroupStart() { return kSuccess; }
Status ncclGroupEnd() { return kSuccess; }

Status ncclCommInitRankConfig(Communicator** communicator, int ranks, Id, int rank, const void*) {
  return *communicator = new Communicator{rank, ranks, current_gpu()}, kSuccess;
}

Status ncclCommGetAsyncError(Communicator*, Status* status) { return *status = kSuccess; }
Status ncclCommAbort(Communicator* communicator) { return delete communicator, kSuccess; }

Status ncclAllReduce(const void* from, void* to, size_t count, int type, int, Communicator* c,
                     cudaStream_t stream) {
  size_t bytes = bytes_of(count, type);
  return collect("all-reduce", c, stream, {from, bytes}, {from, bytes}, {to, bytes});
}

Status ncclAllGather(const void* from, void* to, size_t count, int type, Communicator* c,
                     cudaStream_t stream) {
  Bytes own{from, bytes_of(count, type)};
  return collect("all-gather", c, stream, own, own, {to, own.count * c->ranks}, own.count * c->rank);
}

Status ncclReduceScatter(const char* from, void* to, size_t count, int type, int, Communicator* c,
                         cudaStream_t stream) {
  size_t bytes = bytes_of(count, type);
  return collect("reduce-scatter", c, stream, {from, bytes * c->ranks}, {from + bytes * c->rank, bytes},
                 {to, bytes});
}

Status ncclBroadcast(const void* from, void* to, size_t count, int type, int root, Communicator* c,
                     cudaStream_t stream) {
  size_t bytes = bytes_of(count, type);
  Bytes own{from, root == c->rank ? bytes : 0};
  return collect("broadcast", c, stream, own, own, {to, bytes});
}

Status ncclSend(const void* from, size_t count, int type, int, Communicator* c, cudaStream_t stream) {
  return collect("send", c, stream, {from, bytes_of(count, type)}, {}, {});
}

Status ncclRecv(void* to, size_t count, int type, int, Communicator* c, cudaStream_t stream) {
  return collect("receive", c, stream, {}, {}, {to, bytes_of(count, type)});
}

}  // extern "C"
