// What the driver knows about this process. One mutex guards it all; entry.h takes it.
#pragma once

#include <pthread.h>

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "driver/account.h"
#include "driver/address_space.h"
#include "driver/contents.h"

namespace cudasim {

struct Context {
  int gpu = 0;
  unsigned flags = 0;
  int references = 0;
  bool primary = false;
  bool active = false;
};

enum class Kind { kDevice, kManaged, kPooled, kGraph, kImported, kPinned, kRegistered };

struct Allocation {
  Kind kind = Kind::kDevice;
  uint64_t bytes = 0;
  CUcontext context = nullptr;  // Null for memory that outlives its context.
  Charge charge = {};
  CUmemoryPool pool = nullptr;
  int opens = 0;
  unsigned flags = 0;
};
using Allocations = std::map<CUdeviceptr, Allocation>;

struct Array {
  CUcontext context;
  Charge charge;
  CUDA_ARRAY3D_DESCRIPTOR shape;
  bool mipmapped;
};

struct Pool {
  int gpu = 0;
  bool on_host = false;
  bool managed = false;
  bool is_default = false;
  bool destroyed = false;
  uint64_t threshold = 0;
  uint64_t used = 0;
  uint64_t reserved = 0;
  uint64_t used_high = 0;
  uint64_t reserved_high = 0;
};

struct Physical {
  Charge charge;
  uint64_t bytes;
  CUmemAllocationProp properties;
  int references = 1;
  int mappings = 0;
};

struct Mapping {
  uint64_t bytes;
  CUmemGenericAllocationHandle handle;
};

struct Stream {
  CUcontext context = nullptr;
  unsigned flags = 0;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  pthread_t capturer = {};
};

struct Device {
  int gpu;
  CUcontext primary = nullptr;
  CUmemoryPool default_pool = nullptr;
  CUmemoryPool current_pool = nullptr;
};

struct Driver {
  std::mutex mutex;
  Account account;
  AddressSpace addresses;
  Contents contents;
  std::vector<Device> devices;  // By ordinal. Its size and GPUs are fixed by cuInit.
  std::map<CUcontext, Context> contexts;
  std::set<CUcontext> greens;
  Allocations allocations;
  std::map<const void*, Array> arrays;
  std::map<CUmemoryPool, Pool> pools;
  std::map<CUmemGenericAllocationHandle, Physical> physicals;
  std::map<CUdeviceptr, uint64_t> reservations;
  std::map<CUdeviceptr, Mapping> mappings;
  std::map<CUstream, Stream> streams;
  std::set<CUstream> capturing;
  std::map<CUevent, CUcontext> events;
  uint64_t last_handle = 0x500000;
};

// Never destroyed: calls arrive from exit handlers too.
inline Driver& driver() {
  static auto* instance = new Driver;
  return *instance;
}

// A handle is a number that carries its GPU, so that a fault can be aimed without the mutex.
template <typename Handle>
Handle NewHandle(int gpu) {
  return Handle(++driver().last_handle << 8 | gpu << 4);
}

template <typename Map>
typename Map::mapped_type* Find(Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

// The entry whose range holds `address`, or the end.
template <typename Map>
typename Map::iterator FindRange(Map& map, CUdeviceptr address) {
  auto found = map.upper_bound(address);
  if (found == map.begin()) return map.end();
  --found;
  return address - found->first < found->second.bytes ? found : map.end();
}

template <typename Out, typename Value>
CUresult Give(Out* out, const Value& value) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = value;
  return CUDA_SUCCESS;
}

// init.cpp
CUresult CheckRunning();

// devices.cpp
Device* FindDevice(CUdevice ordinal);
CUdevice OrdinalOf(int gpu);
int GpuOf(CUdevice ordinal);

// contexts.cpp
CUcontext CurrentContext();  // For a green context, the primary one behind it.
CUresult CheckContext(CUcontext context);
int GpuOf(CUcontext context);

// memory.cpp
CUdeviceptr AddDeviceAllocation(const Allocation& allocation);
CUresult AddManagedAllocation(CUdeviceptr* out, Allocation allocation);
Allocations::iterator Release(Allocations::iterator allocation);
CUresult FreeDeviceMemory(CUdeviceptr address);

// pools.cpp
void ReturnToPool(CUmemoryPool pool, uint64_t bytes);

// streams.cpp
// Replaces the special handles by the stream that they mean; the legacy stream becomes null.
CUresult ResolveStream(CUstream& stream);
CUcontext ContextOf(CUstream resolved);
CUresult CheckCapture(CUstream resolved, bool& capturing);
// Whether the stream takes work now.
CUresult Enqueue(CUstream resolved);
// For calls that are unsafe in capture: invalidates the captures that forbid them.
CUresult ForbidInCapture();
CUresult SynchronizeContext(CUcontext context);

// service_thread.cpp
CUresult StartServiceThread();
void WaitForServiceThread();

}  // namespace cudasim
