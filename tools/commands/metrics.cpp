#include <fmt/core.h>

#include <csignal>

#include "act/output_file.h"
#include "commands/command.h"
#include "metrics/collector.h"
#include "metrics/server.h"
#include "render/metrics.h"
#include "render/text.h"

namespace cudaclean {
namespace {

class Metrics : public Command {
  void declare(Options& options) override {
    options.text("--listen", "ADDR", address_,
                 "Serve /metrics at PORT (on loopback) or at IP:PORT, until ended");
    options.text("--textfile", "F", file_,
                 "Write this file for node_exporter; with --listen, again at each scrape");
    options.flag("--no-users", no_users_, "Leave out the metrics that name users");
  }

  int run() override {
    expect_writable(file_);
    MetricsCollector collector(!no_users_);
    if (!file_.empty()) write_output_file(file_, collector.collect());
    if (!address_.empty()) serve(collector);
    if (file_.empty()) fmt::print("{}", collector.collect());
    return kFine;
  }

  [[noreturn]] void serve(MetricsCollector& collector) const {
    // As a container's PID 1, a signal without a handler would be ignored.
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { _exit(kFine); });
    std::signal(SIGPIPE, SIG_IGN);
    serve_metrics(address_, [&] {
      std::string page;
      try {
        page = collector.collect_promptly();
        if (!file_.empty()) write_output_file(file_, page);
      } catch (const std::exception& error) {
        tell(error.what());
      }
      return page.empty() ? render_blind_metrics() : page;
    });
  }

  std::string address_;
  std::string file_;
  bool no_users_ = false;
};

const bool metrics_registered = register_command(
    {70, "metrics", "Print or serve metrics for Prometheus", "cudaclean metrics --listen 9477"},
    std::make_unique<Metrics>());

}  // namespace
}  // namespace cudaclean
