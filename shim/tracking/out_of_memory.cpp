#include "tracking/out_of_memory.h"

#include "driver/driver.h"
#include "support/log.h"
#include "tracking/ask_tools.h"
#include "tracking/memory_calls.h"
#include "units.h"

namespace cudaclean::tracking {
namespace {

using ledger::Failure;
using ledger::Refusal;

// True for the first of the process.
bool write_down(Failure& failure) {
  const tracking::Locked tracker;
  ledger::Header& header = tracker->writer.header();
  if (failure.gpu < ledger::kMaxGpus) failure.live_bytes = header.gpus[failure.gpu].live_bytes;
  ledger::Failures& all = header.out_of_memory;
  if (all.count == 0) all.first = failure;
  all.latest[all.count % ledger::kLatestFailures] = failure;
  ledger::publish(all.count, all.count + 1);
  return all.count == 1;
}

// Empty unless the current context is on that GPU. In the relaxed mode, a query cannot invalidate
// any thread's stream capture.
std::string free_by_driver(uint8_t gpu) {
  const driver::Api& cuda = driver::api();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (tracking::destination_of({ledger::Kind::kDevice}).gpu != gpu ||
      cuda.cuThreadExchangeStreamCaptureMode(&mode) != CUDA_SUCCESS) {
    return {};
  }
  size_t free = 0;
  size_t total = 0;
  const CUresult result = cuda.cuMemGetInfo_v2(&free, &total);
  cuda.cuThreadExchangeStreamCaptureMode(&mode);
  if (result != CUDA_SUCCESS) return {};
  return ", which has " + format_size(free) + " free of " + format_size(total);
}

std::string headline(const Failure& failure) {
  const std::string asked =
      failure.refusal == Refusal::kContext ? "a context" : format_size(failure.bytes);
  std::string text = "out of memory: pid " + std::to_string(getpid()) + " asked for " + asked +
                     " on cuda:" + std::to_string(failure.gpu);
  if (failure.refusal == Refusal::kLimit) {
    text += ", where CUDACLEAN_LIMIT leaves it " +
            format_size(tracking::room_under_limit(failure.gpu)) + " of " +
            format_size(settings().limit_bytes);
  } else {
    text += free_by_driver(failure.gpu);
  }
  return text + ". It holds " + format_size(failure.live_bytes) + " there.\n";
}

// Whole lines only, and few enough to leave the rest of the message room in the log's buffer.
std::string whole_lines(std::string text) {
  constexpr size_t kMostLetters = 1600;
  text.resize(text.rfind('\n', kMostLetters) + 1);
  return text;
}

void tell_of(const Failure& failure) {
  const NoCancel no_cancel;
  const std::string pid = std::to_string(getpid());
  std::string text = headline(failure);
  const Answer answer = ask_tools({"oom", "--first", "--pid", pid}, settings().explain_deadline);
  text += whole_lines(answer.text);
  if (!answer.complete)
    text += "  For its lines and the other holders, run: cudaclean oom --pid " + pid + "\n";
  log::warn(
      "%s  The program may recover: frameworks try large sizes on purpose. Later failures are only "
      "recorded: cudaclean-inspect --pid %s",
      text.c_str(), pid.c_str());
}

}  // namespace

void out_of_memory(Refusal refusal, ledger::Kind kind, uint8_t gpu, uint64_t bytes) noexcept {
  tracking::quietly([&] {
    const tracking::Origin origin = tracking::capture_origin();
    Failure failure{origin.time_ns, bytes, 0, origin.stack, origin.thread, refusal, kind, gpu, {}};
    if (write_down(failure) && settings().shows_warnings) tell_of(failure);
  });
}

}  // namespace cudaclean::tracking
