#include "metrics/collector.h"

#include <sys/wait.h>

#include <algorithm>

#include "act/survey.h"
#include "observe/child_process.h"
#include "render/metrics.h"

namespace cudaclean {
namespace {

constexpr std::chrono::seconds kTimeToScan(20);
constexpr std::chrono::nanoseconds kLongestRest = std::chrono::minutes(30);
constexpr char kHung = 'H';  // the first byte of the child's answer, before the page
constexpr char kAnswered = 'A';

}  // namespace

// A scan can leave a thread stuck in /proc, so each one is made in a child.
std::string MetricsCollector::collect() {
  const bool ask = std::chrono::steady_clock::now() >= ask_nvml_at_;
  const ChildAnswer answer = ask_child(nvml_timeout_ + kTimeToScan, [&](const Send& send) {
    const Snapshot snapshot = survey({.ask_nvml = ask, .nvml_timeout = nvml_timeout_});
    const std::string text = (snapshot.nvml.status == Nvml::Status::kHung ? kHung : kAnswered) +
                             render_metrics(snapshot, diagnose(snapshot));
    send(text.data(), text.size());
  });
  while (waitpid(-1, nullptr, WNOHANG) > 0) {  // children that were stuck, and have ended since
  }

  // Each question to a hung driver may leave a process that cannot be killed, so ask ever less.
  if (answer.bytes.starts_with(kHung)) {
    nvml_rest_ = std::min(2 * std::max(nvml_rest_, 3 * nvml_timeout_), kLongestRest);
    ask_nvml_at_ = std::chrono::steady_clock::now() + nvml_rest_;
  } else if (ask) {
    nvml_rest_ = {};
  }
  const bool whole = !answer.timed_out && !answer.crashed && !answer.bytes.empty();
  return whole ? answer.bytes.substr(1) : render_blind_metrics();
}

}  // namespace cudaclean
