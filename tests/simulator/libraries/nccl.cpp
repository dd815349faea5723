// NCCL. Ranks really exchange what is small, such as the shapes that DDP compares. A reduction
// computes nothing and waits for no one: each rank gets its own part back. Memory is taken as NCCL
// takes it: a little with the communicator, and the rest at the first use of each connection.
#include <cuda.h>

#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <utility>

#include "driver/contents.h"
#include "libraries/mailbox.h"
#include "libraries/nccl_proxy.h"
#include "libraries/stand_in.h"

extern "C" {
CUresult cudaFreeHost(void*);
CUresult cudaGetDevice(int*);
CUresult cudaMallocHost(void**, size_t);
CUresult cudaMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t, int, CUstream);
}

namespace {

using cudasim::Direction;
using cudasim::Route;

constexpr int kCudaError = 1, kNotSupported = 5;

struct UniqueId {
  char text[128];
};

struct Communicator {
  Communicator(const UniqueId& id, int size, int rank, int device)
      : size(size), rank(rank), device(device), mailbox(id.text, size, rank), proxy(device) {
    tables.emplace(device, 2 << 20);
    cudaMallocHost(&work_queue, 1 << 20);
  }

  // A rank needs no connection to itself.
  bool Connect(Route route, Direction direction, int peer) {
    return peer == rank || proxy.Connect({route, direction, peer});
  }

  bool ConnectRing() {
    return Connect(Route::kRing, Direction::kReceive, (rank + size - 1) % size) &&
           Connect(Route::kRing, Direction::kSend, (rank + 1) % size);
  }

  bool ConnectAll(Direction direction) {
    for (int peer = 0; peer < size; ++peer) {
      if (!Connect(Route::kDirect, direction, peer)) return false;
    }
    return true;
  }

  bool ConnectToRoot(int root) {
    return rank == root ? ConnectAll(Direction::kReceive)
                        : Connect(Route::kDirect, Direction::kSend, root);
  }

  bool HasMemory() const { return tables && *tables && work_queue; }

  void FreeMemory() {
    proxy.Stop();
    tables.reset();
    if (work_queue) cudaFreeHost(std::exchange(work_queue, nullptr));
  }

  int size;
  int rank;
  int device;
  cudasim::Mailbox mailbox;
  cudasim::NcclProxy proxy;
  std::optional<cudasim::NcclBuffer> tables;
  void* work_queue = nullptr;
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

void Destroy(Comm comm) {
  if (comm) comm->FreeMemory();
  delete comm;
}

int CurrentDevice() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

bool InitRank(Comm* out, int size, const UniqueId& id, int rank, int device = CurrentDevice()) {
  const int before = CurrentDevice();
  if (cudaSetDevice(device)) return false;
  *out = new Communicator(id, size, rank, device);
  cudaSetDevice(before);
  if ((*out)->HasMemory()) return true;
  Destroy(std::exchange(*out, nullptr));
  return false;
}

// Each rank must call it from a thread of its own, as it waits for the others.
bool Split(Communicator& parent, int color, int key, Comm* out) {
  struct Wish {
    int color, key;
    UniqueId id;
  };
  const Wish own = {color, key, NewId()};
  for (int peer = 0; peer < parent.size; ++peer) {
    parent.mailbox.Send(peer, std::string(reinterpret_cast<const char*>(&own), sizeof own));
  }
  std::map<std::pair<int, int>, UniqueId> members;  // By key, and then by the rank in the parent.
  for (int peer = 0; peer < parent.size; ++peer) {
    Wish wish;
    std::memcpy(&wish, parent.mailbox.Receive(peer, sizeof wish).data(), sizeof wish);
    if (wish.color == color) members[{wish.key, peer}] = wish.id;
  }
  *out = nullptr;
  if (color < 0) return true;  // This rank joins no group.
  const int rank = std::distance(members.begin(), members.find({key, parent.rank}));
  return InitRank(out, members.size(), members.begin()->second, rank, parent.device);
}

bool InitAll(Comm* out, int size, const int* devices) {
  const UniqueId id = NewId();
  for (int rank = 0; rank < size; ++rank) {
    if (!InitRank(out + rank, size, id, rank, devices ? devices[rank] : rank)) return false;
  }
  return true;
}

}  // namespace

#define REQUIRE(worked) \
  if (!(worked)) return kCudaError

extern "C" const char* ncclGetErrorString(int error) {
  return error == kCudaError ? "a call to the simulated driver failed" : "not simulated";
}
extern "C" const char* ncclGetLastError() { return ""; }

DOES(ncclGetVersion, (int* out), *out = 23203)
DOES(ncclGetUniqueId, (UniqueId * out), *out = NewId())
DOES(ncclCommInitAll, (Comm * out, int size, const int* devices),
     REQUIRE(InitAll(out, size, devices)))
DOES(ncclCommInitRank, (Comm * out, int size, UniqueId id, int rank),
     REQUIRE(InitRank(out, size, id, rank)))
DOES(ncclCommInitRankConfig, (Comm * out, int size, UniqueId id, int rank),
     REQUIRE(InitRank(out, size, id, rank)))
DOES(ncclCommSplit, (Comm comm, int color, int key, Comm* out),
     REQUIRE(Split(*comm, color, key, out)))
DOES(ncclCommCount, (Comm comm, int* out), *out = comm->size)
DOES(ncclCommUserRank, (Comm comm, int* out), *out = comm->rank)
DOES(ncclCommGetAsyncError, (Comm, int* out), *out = 0)
DOES(ncclCommDestroy, (Comm comm), Destroy(comm))
// The communicator itself stays, as another thread may still be waiting in it.
DOES(ncclCommAbort, (Comm comm), if (comm) comm->FreeMemory())
DOES_NOTHING(ncclCommFinalize)
DOES(ncclGroupStart, (), ++group_depth)
DOES(ncclGroupEnd, (), EndGroup())

DOES(ncclSend, (CUdeviceptr from, size_t count, int type, int peer, Comm comm, CUstream stream),
     REQUIRE(comm->Connect(Route::kDirect, Direction::kSend, peer));
     Transfer(count, type, comm, stream).Send(from, peer))
DOES(ncclRecv, (CUdeviceptr to, size_t count, int type, int peer, Comm comm, CUstream stream),
     REQUIRE(comm->Connect(Route::kDirect, Direction::kReceive, peer));
     Transfer(count, type, comm, stream).Receive(to, peer))

#define UNWRAP(...) __VA_ARGS__
// `middle` has the parameters that differ. The twin takes a configuration after the stream.
#define COLLECTIVE(name, middle, connect, ...)                                                     \
  DOES(name,                                                                                       \
       (CUdeviceptr from, CUdeviceptr to, size_t count, int type, UNWRAP middle, CUstream stream), \
       REQUIRE(connect);                                                                           \
       const Transfer transfer(count, type, comm, stream); __VA_ARGS__)                            \
  extern "C" [[gnu::alias(#name)]] decltype(name) name##Config;

COLLECTIVE(ncclAllReduce, (int, Comm comm), comm->ConnectRing(), transfer.Keep(from, to))
COLLECTIVE(ncclReduce, (int, int, Comm comm), comm->ConnectRing(), transfer.Keep(from, to))
COLLECTIVE(ncclReduceScatter, (int, Comm comm), comm->ConnectRing(),
           transfer.Keep(from + comm->rank * transfer.bytes(), to))
COLLECTIVE(ncclAllGather, (Comm comm), comm->ConnectRing(), transfer.SendToAll(from, 0),
           transfer.ReceiveFromAll(to))
COLLECTIVE(ncclAlltoAll, (Comm comm),
           comm->ConnectAll(Direction::kReceive) && comm->ConnectAll(Direction::kSend),
           transfer.SendToAll(from, transfer.bytes()), transfer.ReceiveFromAll(to))
COLLECTIVE(ncclGather, (int root, Comm comm), comm->ConnectToRoot(root), {
  transfer.Send(from, root);
  if (comm->rank == root) transfer.ReceiveFromAll(to);
})
COLLECTIVE(ncclBroadcast, (int root, Comm comm), comm->ConnectRing(), {
  if (comm->rank == root) transfer.SendToAll(from, 0);
  transfer.Receive(to, root);
})
DOES(ncclBcast, (CUdeviceptr data, size_t count, int type, int root, Comm comm, CUstream stream),
     REQUIRE(ncclBroadcast(data, data, count, type, root, comm, stream) == 0))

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
