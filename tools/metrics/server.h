// Serves GET and HEAD of /metrics, one request a connection.
#pragma once

#include <functional>
#include <string>

namespace cudaclean {

// `address` is PORT, :PORT, HOST:PORT or [IPV6]:PORT. No host means loopback, and port 0 any free
// one. No client can make another wait, and requests that arrive together share one call of `page`.
// Ends only by throwing.
[[noreturn]] void serve_metrics(const std::string& address,
                                const std::function<std::string()>& page);

}  // namespace cudaclean
