// A communicator's proxy thread. It allocates a connection's buffers when that is first used, and
// frees them all as it ends. So their stacks hold none of the program's own frames.
#pragma once

#include <algorithm>
#include <compare>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "libraries/nccl_buffer.h"

extern "C" {
CUresult cudaSetDevice(int);
CUresult cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode*);
}

namespace cudasim {

// Collectives share the connections of a ring. Sends and receives have their own.
enum class Route { kRing, kDirect };
enum class Direction { kSend, kReceive };

struct Connection {
  Route route;
  Direction direction;
  int peer;
  auto operator<=>(const Connection&) const = default;
};

class NcclProxy {
 public:
  explicit NcclProxy(int device) : device_(device), thread_([this] { Serve(); }) {}
  ~NcclProxy() { Stop(); }

  // Waits until the connection has its buffers. False if they did not fit, or after Stop().
  bool Connect(const Connection& connection) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !asked_ || stopped_; });
    if (!stopped_ && !buffers_.contains(connection)) {
      asked_ = connection;
      changed_.notify_all();
      changed_.wait(lock, [&] { return !asked_ || stopped_; });
    }
    return !stopped_ && buffers_.contains(connection);
  }

  void Stop() {
    std::unique_lock lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    changed_.notify_all();
    lock.unlock();
    thread_.join();
  }

 private:
  // The receiver holds the queues of the three protocols, and the sender only its counters.
  static constexpr size_t kReceiveBytes = 10 << 20, kSendBytes = 2 << 20;

  // The real number follows from the links between the GPUs.
  static uint64_t Channels() {
    const uint64_t most = std::min<uint64_t>(24, NumberSetting("NCCL_MAX_NCHANNELS", 64));
    return std::clamp<uint64_t>(std::max(most, NumberSetting("NCCL_MIN_NCHANNELS", 1)), 1, 64);
  }

  void Serve() {
    cudaSetDevice(device_);
    // A first use may come while another thread captures a graph.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cudaThreadExchangeStreamCaptureMode(&mode);
    std::unique_lock lock(mutex_);
    while (!stopped_) {
      if (asked_) {
        Allocate(*asked_);
        asked_.reset();
        changed_.notify_all();
      }
      changed_.wait(lock);
    }
    buffers_.clear();
  }

  void Allocate(const Connection& connection) {
    const size_t bytes = connection.direction == Direction::kSend ? kSendBytes : kReceiveBytes;
    std::list<NcclBuffer> buffers;
    while (buffers.size() < channels_) {
      if (!buffers.emplace_back(device_, bytes)) return;
    }
    buffers_.emplace(connection, std::move(buffers));
  }

  const int device_;
  const uint64_t channels_ = Channels();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Connection> asked_;
  bool stopped_ = false;
  std::map<Connection, std::list<NcclBuffer>> buffers_;
  std::thread thread_;  // Last, as it uses the others.
};

}  // namespace cudasim
