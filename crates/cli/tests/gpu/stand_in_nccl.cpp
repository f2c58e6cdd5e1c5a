// A stand-in for NCCL between emulated GPUs, through files in the working folder. It holds its
// caller to the rules of a non-blocking communicator: a call only starts the work, which happens
// while the caller polls, and any other call made meanwhile is invalid.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <vector>

enum Status { Success = 0, InvalidArgument = 4, InvalidUsage = 5, RemoteError = 6, InProgress = 7 };

struct Id {
  char bytes[128];
};

struct Config {
  size_t size;
  unsigned magic, version;
  int blocking;
};

struct Receipt {
  int rank;
  void* to;
  size_t count;
};
struct Communicator {
  Id id;
  int rank, ranks, sums, polls_to_start;
  float* pending;
  size_t count;
  // The transfers so far to and from each rank, and those that have yet to arrive.
  int sent[8], received[8];
  std::vector<Receipt> receipts;
};

static bool in_group;

static char* file_name(Communicator* c, int rank) {
  static char name[200];
  snprintf(name, sizeof name, "%s-sum-%d-%d", c->id.bytes, c->sums, rank);
  return name;
}

static char* transfer_name(Communicator* c, int from, int to, int number) {
  static char name[200];
  snprintf(name, sizeof name, "%s-transfer-%d-%d-%d", c->id.bytes, from, to, number);
  return name;
}

static void publish(const char* name, const void* values, size_t bytes) {
  char partial[200];
  snprintf(partial, sizeof partial, "partial-%d", getpid());
  FILE* file = fopen(partial, "w");
  fwrite(values, 1, bytes, file);
  fclose(file);
  rename(partial, name);
}

static Status advance(Communicator* c) {
  if (in_group) return InvalidUsage;
  if (c->polls_to_start-- > 0) return InProgress;
  for (; !c->receipts.empty(); c->receipts.pop_back()) {
    auto [rank, to, count] = c->receipts.back();
    FILE* file = fopen(transfer_name(c, rank, c->rank, c->received[rank]), "r");
    if (!file) return InProgress;
    bool is_whole = fread(to, 1, count, file) == count && fgetc(file) == EOF;
    fclose(file);
    if (!is_whole) return InvalidUsage;
    c->received[rank]++;
  }
  if (!c->pending) return Success;
  const char* breaks_at = getenv("STAND_IN_BREAKS_AT");
  if (breaks_at && c->sums == atoi(breaks_at)) return RemoteError;
  for (int rank = 0; rank < c->ranks; rank++) {
    if (access(file_name(c, rank), R_OK) != 0) return InProgress;
  }
  memset(c->pending, 0, c->count * sizeof(float));
  for (int rank = 0; rank < c->ranks; rank++) {
    FILE* file = fopen(file_name(c, rank), "r");
    float value;
    for (size_t i = 0; fread(&value, sizeof value, 1, file) == 1; i++) c->pending[i] += value;
    fclose(file);
  }
  c->pending = nullptr;
  return Success;
}

extern "C" {

Status ncclGetVersion(int* version) { return *version = 22809, Success; }

const char* ncclGetErrorString(Status status) {
  return status == RemoteError ? "remote process exited" : "invalid usage";
}

Status ncclGetUniqueId(Id* id) { return snprintf(id->bytes, 128, "job-%d", getpid()), Success; }

Status ncclCommInitRankConfig(Communicator** c, int ranks, Id id, int rank, Config* config) {
  if (config->size != 80 || config->magic != 0xcafebeef || config->blocking) return InvalidArgument;
  *c = new Communicator{id, rank, ranks, 0, 3, nullptr, 0};
  return InProgress;
}

Status ncclCommGetAsyncError(Communicator* c, Status* status) { return *status = advance(c), Success; }

Status ncclAllReduce(const void* from, void* to, size_t count, int type, int op, Communicator* c,
                     void*) {
  if (c->polls_to_start >= 0 || c->pending || !c->receipts.empty()) return InvalidUsage;
  if (type != 7 || op != 0) return InvalidArgument;
  c->sums++, c->pending = static_cast<float*>(to), c->count = count;
  publish(file_name(c, c->rank), from, count * sizeof(float));
  return InProgress;
}

Status ncclGroupStart() { return in_group = true, Success; }
Status ncclGroupEnd() { return in_group = false, InProgress; }

Status ncclSend(const void* from, size_t count, int type, int rank, Communicator* c, void*) {
  if (!in_group || c->pending || !c->receipts.empty() || type != 1) return InvalidUsage;
  publish(transfer_name(c, c->rank, rank, c->sent[rank]++), from, count);
  return Success;
}

Status ncclRecv(void* to, size_t count, int type, int rank, Communicator* c, void*) {
  if (!in_group || type != 1) return InvalidUsage;
  c->receipts.push_back({rank, to, count});
  return Success;
}

Status ncclCommAbort(Communicator* c) {
  char name[32];
  snprintf(name, sizeof name, "aborted-%d", c->rank);
  fclose(fopen(name, "w"));
  delete c;
  return Success;
}

}  // extern "C"
