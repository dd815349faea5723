#include "metrics/server.h"

#define CPPHTTPLIB_LISTEN_BACKLOG SOMAXCONN
#include <fmt/core.h>
#include <httplib.h>
#include <poll.h>

#include "files.h"
#include "render/text.h"

namespace cudaclean {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostSlowClients = 64;
constexpr size_t kLongestRequest = 8192;
// To send the request, and again to take the reply.
constexpr std::chrono::seconds kClientsTime(10);

// The clients that a thread is waiting for. The oldest makes room, so that idle connections cannot
// take every thread and lock a scraper out.
class SlowClients {
 public:
  bool wait(int socket, short event, Clock::time_point deadline) {
    {
      const std::lock_guard lock(mutex_);
      if (waiting_.size() == kMostSlowClients)
        shutdown(waiting_.extract(waiting_.begin()).value().second, SHUT_RDWR);
      waiting_.emplace(deadline, socket);
    }
    pollfd ready{socket, event, 0};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const bool in_time = left.count() > 0 && poll(&ready, 1, static_cast<int>(left.count())) != 0;
    const std::lock_guard lock(mutex_);
    return waiting_.erase({deadline, socket}) != 0 && in_time;
  }

 private:
  std::mutex mutex_;
  std::set<std::pair<Clock::time_point, int>> waiting_;
};

// The library's own timeouts start again with every byte. These are for the whole of each way.
class ClientStream : public httplib::Stream {
 public:
  ClientStream(int socket, SlowClients& slow) : socket_(socket), slow_(slow) {}

  // The library asks for a request's head byte by byte, and wants CRLF. A health check that pipes
  // echo into nc ends its lines with LF alone, so the CR is supplied.
  ssize_t read(char* data, size_t /*size*/) override {
    if (std::exchange(line_feed_due_, false)) {
      *data = '\n';
    } else if (const ssize_t count = receive(*data); count != 1) {
      return count;
    } else if (*data == '\n' && last_given_ != '\r') {
      *data = '\r';
      line_feed_due_ = true;
    }
    last_given_ = *data;
    return 1;
  }

  ssize_t write(const char* data, size_t size) override {
    if (!std::exchange(replying_, true)) deadline_ = Clock::now() + kClientsTime;
    ssize_t count = 0;
    do {
      count = send(socket(), data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    } while (count < 0 && errno == EAGAIN && wait_writable());
    return count;
  }

  bool is_readable() const override { return false; }  // nothing is buffered
  bool is_peer_alive() const override { return true; }
  bool wait_readable() const override { return slow_.wait(socket(), POLLIN, deadline_); }
  bool wait_writable() const override { return slow_.wait(socket(), POLLOUT, deadline_); }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return socket_.get(); }
  time_t duration() const override { return 0; }

 private:
  ssize_t receive(char& byte) {
    if (received_++ >= kLongestRequest) return 0;
    ssize_t count = 0;
    do {
      count = recv(socket(), &byte, 1, MSG_DONTWAIT);
    } while (count < 0 && errno == EAGAIN && wait_readable());
    return count;
  }

  Descriptor socket_;
  SlowClients& slow_;
  Clock::time_point deadline_ = Clock::now() + kClientsTime;
  size_t received_ = 0;
  char last_given_ = 0;
  bool line_feed_due_ = false;
  bool replying_ = false;
};

class MetricsServer : public httplib::Server {
 public:
  explicit MetricsServer(std::function<std::string()> make_page)
      : make_page_(std::move(make_page)) {
    new_task_queue = [] {
      return new httplib::ThreadPool(kMostSlowClients + 8, 0, 4 * kMostSlowClients);
    };
    // In place of SO_REUSEPORT, with which a second exporter would get half of the scrapes.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    set_default_headers({{"Allow", "GET, HEAD"}});
    // Before routing, so that no body is read.
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method != "GET" && request.method != "HEAD") {
        response.status = httplib::MethodNotAllowed_405;
      } else if (request.path != "/metrics") {
        response.status = httplib::NotFound_404;
        response.set_content("The metrics are at /metrics\n", "text/plain");
      } else {
        response.set_content(page(), "text/plain; version=0.0.4; charset=utf-8");
      }
      return HandlerResponse::Handled;
    });
  }

 private:
  bool process_and_close_socket(socket_t socket) override {
    ClientStream stream(socket, slow_);
    bool closed = false;
    return process_request(stream, "", 0, "", 0, true, closed, nullptr);
  }

  std::string page() {
    const Clock::time_point asked = Clock::now();
    const std::lock_guard lock(page_mutex_);
    if (page_made_ < asked) {
      page_ = make_page_();
      page_made_ = Clock::now();
    }
    return page_;
  }

  SlowClients slow_;
  std::function<std::string()> make_page_;
  std::mutex page_mutex_;
  std::string page_;
  Clock::time_point page_made_;
};

}  // namespace

void serve_metrics(const std::string& address, const std::function<std::string()>& page) {
  const size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string bare_host = bracketed ? host.substr(1, host.size() - 2) : host;
  int port = leading_number<uint16_t>(address.substr(colon + 1));

  MetricsServer server(page);
  server.set_address_family(bracketed ? AF_INET6 : AF_INET);
  errno = 0;
  const bool is_port = std::to_string(port) == address.substr(colon + 1);
  if (is_port && port == 0) {
    port = server.bind_to_any_port(bare_host, AI_NUMERICHOST);
  } else if (!is_port || !server.bind_to_port(bare_host, port, AI_NUMERICHOST)) {
    port = -1;
  }
  if (port < 0 && errno == 0) {
    throw std::runtime_error(fmt::format(
        "--listen: \"{}\" is not an address such as 9477, 127.0.0.1:9477 or [::1]:9477", address));
  }
  if (port > 0) {
    tell(fmt::format("serving http://{}:{}/metrics", host, port));
    server.listen_after_bind();
  }
  throw std::system_error(errno, std::generic_category(), "cannot listen on " + address);
}

}  // namespace cudaclean
