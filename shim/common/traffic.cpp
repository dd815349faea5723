#include "traffic.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "files.h"

namespace cudaclean {

size_t read_own_sockets(int thread, std::span<SocketCount> out) {
  size_t count = 0;
  const Descriptor folder =
      Descriptor::open(ShortText("/proc/", thread, "/fd").c_str(), O_RDONLY | O_DIRECTORY);
  for_each_entry(folder, [&](const char* number) {
    char buffer[64];
    const uint64_t inode = socket_inode(read_link(number, buffer, folder.get()));
    TcpInfo info;
    socklen_t size = sizeof info;
    if (inode != 0 && count < out.size() &&
        getsockopt(leading_number<int>(number), IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
      out[count++] = SocketCount::of(inode, info);
    }
  });
  return count;
}

Traffic::Change Traffic::update(std::span<const SocketCount> sockets) {
  const std::span<const SocketCount> known(last_, count_);
  Change change;
  int64_t sent = 0;
  int64_t received = 0;
  for (const SocketCount& now : sockets) {
    const auto found = std::ranges::find(known, now.inode, &SocketCount::inode);
    const SocketCount before = found != known.end() ? *found : SocketCount{};
    sent += static_cast<int64_t>(now.sent - std::min(now.sent, before.sent));
    received += static_cast<int64_t>(now.received - std::min(now.received, before.received));
    change.has_backlog = change.has_backlog || now.has_backlog;
  }
  count_ = std::min(sockets.size(), kMostSockets);
  std::copy_n(sockets.begin(), count_, last_);
  if (!std::exchange(has_begun_, true)) {
    earlier_surplus_ = sent - received;
    return change;
  }
  balance_ += sent - received;
  // Downwards too: a faster download must not hide an upload beside it.
  const int64_t further = std::max({balance_ - highest_, lowest_ - balance_, int64_t{0}});
  highest_ = std::max(highest_, balance_);
  lowest_ = std::min(lowest_, balance_);
  change.sent_any = sent > 0;
  change.uploaded = static_cast<uint64_t>(std::min(sent, further));
  return change;
}

}  // namespace cudaclean
