// How a job's end is put to the user.
#include <fmt/core.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>

#include "job/keeper.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string fate_of(const Survivor& survivor) {
  const std::string who = fmt::format("\"{}\" (pid {})", survivor.command, survivor.pid);
  const char* holding = survivor.held_gpu ? ", which still held the GPU" : "";
  if (survivor.ended()) {
    return fmt::format("ended {} with {}{}", who,
                       survivor.outcome == Outcome::kKilled ? "SIGKILL" : "SIGTERM", holding);
  }
  if (survivor.outcome == Outcome::kNotAllowed)
    return fmt::format("not allowed to end {}{}. End it as its owner, or as root", who, holding);
  if (survivor.outcome)
    return fmt::format("SIGKILL did not end {}{}. See cudaclean doctor", who, holding);
  if (!survivor.protection.empty())
    return fmt::format("left {} running: {}", who, survivor.protection);
  return fmt::format(
      "left {} running: it is not seen to hold the GPU. It is ended if it takes the GPU within {}",
      who, format_time(kWatchForLateHolders));
}

}  // namespace

int JobResult::status() const {
  if (start_error != 0) return start_error == ENOENT ? 127 : 126;
  if (timed_out) return 124;
  if (!wait_status) return 128 + interrupted_by;
  return WIFSIGNALED(*wait_status) ? 128 + WTERMSIG(*wait_status) : WEXITSTATUS(*wait_status);
}

void tell_result(const JobRequest& request, const JobResult& result) {
  if (result.start_error != 0) {
    tell(fmt::format("cannot run \"{}\": {}", request.command[0],
                     std::strerror(result.start_error)));
  }
  for (const Survivor& survivor : result.survivors) tell(fate_of(survivor));
}

}  // namespace cudaclean
