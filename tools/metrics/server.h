// As much HTTP as a scrape needs: GET or HEAD of /metrics, one request a connection.
#pragma once

#include <functional>
#include <string>

#include "files.h"

namespace cudaclean {

// PORT, :PORT, HOST:PORT or [IPV6]:PORT. No host means loopback, and port 0 any free one. Throws.
Descriptor listen_on(const std::string& address);

// Such as: 127.0.0.1:9477
std::string address_of(const Descriptor& listener);

// No client can make another wait, and requests that arrive together share one call of `page`.
[[noreturn]] void serve_metrics(const Descriptor& listener,
                                const std::function<std::string()>& page);

}  // namespace cudaclean
