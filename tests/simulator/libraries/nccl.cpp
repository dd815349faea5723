// NCCL. Ranks really exchange what is small, such as the shapes that DDP compares. A reduction
// computes nothing and waits for no one: each rank gets its own part back.
#include <cuda.h>

#include <functional>
#include <random>
#include <utility>

#include "driver/contents.h"
#include "libraries/mailbox.h"
#include "libraries/stand_in.h"

extern "C" CUresult cudaMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t, int, CUstream);

namespace {

constexpr int kNotSupported = 5;

struct UniqueId {
  char text[128];
};

struct Communicator {
  Communicator(const UniqueId& id, int size, int rank)
      : size(size), rank(rank), mailbox(id.text, size, rank) {}
  int size;
  int rank;
  cudasim::Mailbox mailbox;
};
using Comm = Communicator*;

UniqueId NewId() {
  std::random_device random;
  UniqueId id = {};
  std::snprintf(id.text, sizeof id.text, "%08x%08x", random(), random());
  return id;
}

// One thread may speak for several ranks, so in a group all is sent before anything is awaited.
thread_local int group_depth = 0;
thread_local std::vector<std::function<void()>> awaited;

void EndGroup() {
  if (--group_depth > 0) return;
  for (const auto& receive : std::exchange(awaited, {})) receive();
}

// One call, of which each part has the same size.
class Transfer {
 public:
  Transfer(size_t count, int type, Comm comm, CUstream stream)
      : bytes_(count * kSizes[type]), comm_(comm), stream_(stream) {}

  size_t bytes() const { return bytes_; }

  void Keep(CUdeviceptr from, CUdeviceptr to) const {
    constexpr int kAnyDirection = 4;
    if (from && to && from != to) cudaMemcpyAsync(to, from, bytes_, kAnyDirection, stream_);
  }

  void Send(CUdeviceptr from, int peer) const {
    if (bytes_ > cudasim::Contents::kSmall) return;
    std::string message(bytes_, 0);
    Keep(from, CUdeviceptr(message.data()));
    comm_->mailbox.Send(peer, message);
  }

  void Receive(CUdeviceptr to, int peer) const {
    if (bytes_ > cudasim::Contents::kSmall) return;
    ++group_depth;
    awaited.emplace_back(
        [*this, to, peer] { Keep(CUdeviceptr(comm_->mailbox.Receive(peer, bytes_).data()), to); });
    EndGroup();
  }

  // With a stride of 0, every rank gets the same part.
  void SendToAll(CUdeviceptr from, size_t stride) const {
    for (int peer = 0; peer < comm_->size; ++peer) Send(from + peer * stride, peer);
  }

  void ReceiveFromAll(CUdeviceptr to) const {
    for (int peer = 0; peer < comm_->size; ++peer) Receive(to + peer * bytes_, peer);
  }

 private:
  static constexpr size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // By ncclDataType_t.
  size_t bytes_;
  Comm comm_;
  CUstream stream_;
};

void InitAll(Comm* out, int size) {
  const UniqueId id = NewId();
  for (int rank = 0; rank < size; ++rank) out[rank] = new Communicator(id, size, rank);
}

}  // namespace

extern "C" const char* ncclGetErrorString() { return "not simulated"; }
extern "C" const char* ncclGetLastError() { return ""; }

DOES(ncclGetVersion, (int* out), *out = 23203)
DOES(ncclGetUniqueId, (UniqueId * out), *out = NewId())
DOES(ncclCommInitAll, (Comm * out, int size), InitAll(out, size))
DOES(ncclCommInitRank, (Comm * out, int size, UniqueId id, int rank),
     *out = new Communicator(id, size, rank))
DOES(ncclCommInitRankConfig, (Comm * out, int size, UniqueId id, int rank),
     *out = new Communicator(id, size, rank))
DOES(ncclCommCount, (Comm comm, int* out), *out = comm->size)
DOES(ncclCommUserRank, (Comm comm, int* out), *out = comm->rank)
DOES(ncclCommGetAsyncError, (Comm, int* out), *out = 0)
DOES(ncclCommDestroy, (Comm comm), delete comm)
DOES_NOTHING(ncclCommAbort)  // Another thread may still be waiting in it.
DOES_NOTHING(ncclCommFinalize)
DOES(ncclGroupStart, (), ++group_depth)
DOES(ncclGroupEnd, (), EndGroup())

DOES(ncclSend, (CUdeviceptr from, size_t count, int type, int peer, Comm comm, CUstream stream),
     Transfer(count, type, comm, stream).Send(from, peer))
DOES(ncclRecv, (CUdeviceptr to, size_t count, int type, int peer, Comm comm, CUstream stream),
     Transfer(count, type, comm, stream).Receive(to, peer))

#define UNWRAP(...) __VA_ARGS__
// `middle` has the parameters that differ. The twin takes a configuration after the stream.
#define COLLECTIVE(name, middle, ...)                                                              \
  DOES(name,                                                                                       \
       (CUdeviceptr from, CUdeviceptr to, size_t count, int type, UNWRAP middle, CUstream stream), \
       const Transfer transfer(count, type, comm, stream);                                         \
       __VA_ARGS__)                                                                                \
  extern "C" [[gnu::alias(#name)]] decltype(name) name##Config;

COLLECTIVE(ncclAllReduce, (int, Comm comm), transfer.Keep(from, to))
COLLECTIVE(ncclReduce, (int, int, Comm comm), transfer.Keep(from, to))
COLLECTIVE(ncclReduceScatter, (int, Comm comm),
           transfer.Keep(from + comm->rank * transfer.bytes(), to))
COLLECTIVE(ncclAllGather, (Comm comm), transfer.SendToAll(from, 0), transfer.ReceiveFromAll(to))
COLLECTIVE(ncclAlltoAll, (Comm comm), transfer.SendToAll(from, transfer.bytes()),
           transfer.ReceiveFromAll(to))
COLLECTIVE(ncclGather, (int root, Comm comm), {
  transfer.Send(from, root);
  if (comm->rank == root) transfer.ReceiveFromAll(to);
})
COLLECTIVE(ncclBroadcast, (int root, Comm comm), {
  if (comm->rank == root) transfer.SendToAll(from, 0);
  transfer.Receive(to, root);
})
DOES(ncclBcast, (CUdeviceptr data, size_t count, int type, int root, Comm comm, CUstream stream),
     ncclBroadcast(data, data, count, type, root, comm, stream))

// PyTorch does not load without these.
REFUSES(ncclCommDeregister)
REFUSES(ncclCommGetUniqueId)
REFUSES(ncclCommGrow)
REFUSES(ncclCommInitRankScalable)
REFUSES(ncclCommMemStats)
REFUSES(ncclCommRegister)
REFUSES(ncclCommResume)
REFUSES(ncclCommRevoke)
REFUSES(ncclCommShrink)
REFUSES(ncclCommSplit)
REFUSES(ncclCommSuspend)
REFUSES(ncclCommWindowDeregister)
REFUSES(ncclCommWindowRegister)
REFUSES(ncclDevCommCreate)
REFUSES(ncclDevCommDestroy)
REFUSES(ncclGetLsaMultimemDevicePointer)
REFUSES(ncclGetMultimemDeviceLeInfo)
REFUSES(ncclGetPeerDeviceLeInfo)
REFUSES(ncclGetPeerDevicePointer)
REFUSES(ncclGroupSimulateEnd)
REFUSES(ncclMemAlloc)
REFUSES(ncclMemFree)
REFUSES(ncclPutSignal)
REFUSES(ncclRedOpCreatePreMulSum)
REFUSES(ncclRedOpDestroy)
REFUSES(ncclSetEncryption)
REFUSES(ncclSignal)
REFUSES(ncclWaitSignal)
REFUSES(ncclWinGetUserPtr)
