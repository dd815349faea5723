#include "metrics/server.h"

#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <system_error>
#include <vector>

#include "event.h"

namespace cudaclean {
namespace {

using Clock = std::chrono::steady_clock;
using Page = std::function<std::string()>;

constexpr size_t kMostClients = 64;
constexpr size_t kLongestRequest = 8192;
constexpr std::chrono::seconds kPatience(10);  // to send the request, and again to take the reply

struct Client {
  Descriptor socket;
  Clock::time_point deadline = Clock::now() + kPatience;
  std::string request{};
  std::string unsent{};
};

std::string response(std::string_view status, std::string_view body, bool head_only = false) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
      status, body.size(), head_only ? "" : body);
}

// Empty while the request is unfinished.
std::string answer(std::string_view request, const Page& page) {
  if (request.find("\n\r\n") == std::string_view::npos &&
      request.find("\n\n") == std::string_view::npos) {
    return request.size() < kLongestRequest ? ""
                                            : response("431 Request Header Fields Too Large", "");
  }
  std::string_view line = take_until(request, '\n');
  const std::string_view method = take_until(line, ' ');
  std::string_view target = take_until(line, ' ');
  if (!line.starts_with("HTTP/1.")) return response("400 Bad Request", "");
  const bool head_only = method == "HEAD";
  if (method != "GET" && !head_only) return response("405 Method Not Allowed", "");
  if (take_until(target, '?') != "/metrics")
    return response("404 Not Found", "The metrics are at /metrics\n", head_only);
  return response("200 OK", page(), head_only);
}

// False once the connection is to be closed.
bool advance(Client& client, const Page& page) {
  if (client.unsent.empty()) {
    char buffer[kLongestRequest];
    const ssize_t size = recv(client.socket.get(), buffer, sizeof buffer, 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    client.request.append(buffer, static_cast<size_t>(size));
    client.unsent = answer(client.request, page);
    if (client.unsent.empty()) return true;
    client.deadline = Clock::now() + kPatience;
  }
  const ssize_t size =
      send(client.socket.get(), client.unsent.data(), client.unsent.size(), MSG_NOSIGNAL);
  if (size < 0) return errno == EAGAIN;
  client.unsent.erase(0, static_cast<size_t>(size));
  return !client.unsent.empty();
}

// The oldest makes room, so idle connections cannot lock a scraper out. Taking only a few at a time
// gives each newcomer several turns before it is the oldest.
void admit(const Descriptor& listener, std::deque<Client>& clients) {
  for (size_t count = 0; count < kMostClients / 8; ++count) {
    Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno != EAGAIN) sleep_for(std::chrono::milliseconds(50));  // out of descriptors, say
      return;
    }
    if (clients.size() == kMostClients) clients.pop_front();
    clients.push_back({std::move(socket)});
  }
}

}  // namespace

Descriptor listen_on(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  const std::string port = address.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "localhost") host = "127.0.0.1";

  addrinfo hints{};
  hints.ai_family = bracketed ? AF_INET6 : AF_INET;
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (std::to_string(leading_number<uint16_t>(port)) != port ||
      getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
    throw std::runtime_error(fmt::format(
        "--listen: \"{}\" is not an address such as 9477, 127.0.0.1:9477 or [::1]:9477", address));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  Descriptor listener(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on " + address);
  }
  return listener;
}

std::string address_of(const Descriptor& listener) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  char host[NI_MAXHOST] = {};
  char port[NI_MAXSERV] = {};
  getsockname(listener.get(), address, &size);
  getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host, port)
                                       : fmt::format("{}:{}", host, port);
}

void serve_metrics(const Descriptor& listener, const Page& page) {
  std::deque<Client> clients;
  while (true) {
    std::vector<pollfd> waits;
    waits.reserve(clients.size() + 1);
    for (const Client& client : clients) {
      waits.push_back(
          {client.socket.get(), static_cast<short>(client.unsent.empty() ? POLLIN : POLLOUT), 0});
    }
    waits.push_back({listener.get(), POLLIN, 0});
    poll(waits.data(), waits.size(), clients.empty() ? -1 : 1000);

    // Taken before the page is made: that time is not the clients' fault.
    const Clock::time_point now = Clock::now();
    std::optional<std::string> made;
    const Page shared_page = [&] { return made ? *made : made.emplace(page()); };
    for (size_t index = 0; index < clients.size(); ++index) {
      Client& client = clients[index];
      const bool open = waits[index].revents == 0 || advance(client, shared_page);
      if (!open || now > client.deadline) client.socket = Descriptor();
    }
    std::erase_if(clients, [](const Client& client) { return !client.socket; });
    if (waits.back().revents != 0) admit(listener, clients);
  }
}

}  // namespace cudaclean
