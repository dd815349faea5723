#include "observe/sockets.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <vector>

#include "files.h"

namespace cudaclean {
namespace {

std::set<uint64_t> tcp_sockets_of(int pid) {
  std::set<uint64_t> inodes;
  const ShortText path("/proc/", pid, "/fd/");
  const Descriptor folder = Descriptor::open(path.c_str(), O_RDONLY | O_DIRECTORY);
  for_each_entry(folder, [&](const char* number) {
    char text[64] = {};
    const uint64_t inode = socket_inode(read_link(number, text, folder.get()));
    if (inode == 0) return;
    const bool is_named = getxattr(ShortText(path.c_str(), number).c_str(), "system.sockprotoname",
                                   text, sizeof text) > 0;
    if (!is_named || std::string_view(text, 3) == "TCP") inodes.insert(inode);
  });
  return inodes;
}

bool shares_our_network(int pid) {
  struct stat ours {};
  struct stat theirs {};
  return stat("/proc/self/ns/net", &ours) == 0 &&
         stat(ShortText("/proc/", pid, "/ns/net").c_str(), &theirs) == 0 &&
         ours.st_ino == theirs.st_ino;
}

TcpInfo info_in(const nlmsghdr* message) {
  TcpInfo info;
  auto left = static_cast<int>(message->nlmsg_len - NLMSG_LENGTH(sizeof(inet_diag_msg)));
  const auto* part =
      reinterpret_cast<const rtattr*>(static_cast<const inet_diag_msg*>(NLMSG_DATA(message)) + 1);
  for (; RTA_OK(part, left); part = RTA_NEXT(part, left)) {
    if (part->rta_type == INET_DIAG_INFO)
      std::memcpy(&info, RTA_DATA(part), std::min<size_t>(sizeof info, RTA_PAYLOAD(part)));
  }
  return info;
}

// As ss(8) does. False if the kernel does not answer.
bool ask_kernel(uint8_t family, const std::set<uint64_t>& inodes, std::vector<SocketCount>& found) {
  constexpr uint32_t kEstablished = 1U << 1, kHalfClosed = 1U << 4 | 1U << 8 | 1U << 9;
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } request{};
  request.head = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0};
  request.body.sdiag_family = family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_ext = 1U << (INET_DIAG_INFO - 1);
  request.body.idiag_states = kEstablished | kHalfClosed;
  if (send(kernel.get(), &request, sizeof request, 0) < 0) return false;
  alignas(nlmsghdr) char buffer[32768];
  for (ssize_t size = 0; (size = recv(kernel.get(), buffer, sizeof buffer, 0)) > 0;) {
    for (auto* message = reinterpret_cast<nlmsghdr*>(buffer); NLMSG_OK(message, size);
         message = NLMSG_NEXT(message, size)) {
      // Both of these begin with an errno value.
      if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
        return *static_cast<const int*>(NLMSG_DATA(message)) == 0;
      const uint64_t inode = static_cast<const inet_diag_msg*>(NLMSG_DATA(message))->idiag_inode;
      if (inodes.contains(inode)) found.push_back(SocketCount::of(inode, info_in(message)));
    }
  }
  return false;
}

SocketCount whole_network_of(int pid) {
  SocketCount all;
  char buffer[4096];
  const ShortText path("/proc/", pid, "/net/dev");
  for_each_line(Descriptor::open(path.c_str(), O_RDONLY), buffer, [&](std::string_view line) {
    take_until(line, ':');
    std::istringstream fields{std::string(line)};
    uint64_t columns[9] = {};
    for (uint64_t& column : columns) fields >> column;
    all.received += columns[0];
    all.sent += columns[8];
  });
  return all;
}

}  // namespace

size_t read_sockets_of(int pid, std::span<SocketCount> out) {
  const std::set<uint64_t> inodes = tcp_sockets_of(pid);
  if (inodes.empty()) return 0;
  std::vector<SocketCount> found;
  if (shares_our_network(pid) && ask_kernel(AF_INET, inodes, found)) {
    ask_kernel(AF_INET6, inodes, found);
  } else {
    found = {whole_network_of(pid)};
  }
  found.resize(std::min(found.size(), out.size()));
  std::ranges::copy(found, out.begin());
  return found.size();
}

}  // namespace cudaclean
