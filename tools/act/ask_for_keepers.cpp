#include "act/ask_for_keepers.h"

#include <fmt/core.h>

#include "event.h"
#include "files.h"
#include "holders/view.h"
#include "render/answer.h"

namespace cudaclean {
namespace {

constexpr std::chrono::seconds kLongestWait(15);

const Ledger* running_ledger(const Snapshot& snapshot, int pid) {
  for (const Ledger* ledger : ledgers_of_pid(snapshot, pid)) {
    if (ledger->state == State::kRunning) return ledger;
  }
  return nullptr;
}

std::string why_not_to_ask(const Ledger* ledger) {
  if (ledger == nullptr) return "it is not running with the shim";
  if (ledger->file_owner != geteuid())
    return fmt::format("the search runs code in the job, so only its owner, {}, may ask",
                       ledger->user);
  if (std::string why = why_no_search(*ledger); !why.empty()) return why;
  return ledger->tensors ? "" : "it has no tensors that cudaclean can see";
}

}  // namespace

std::string ask_for_keepers(int pid, const Scope& scope) {
  const Snapshot before = observe(scope);
  const Ledger* ledger = running_ledger(before, pid);
  if (std::string why = why_not_to_ask(ledger); !why.empty()) return why;
  const std::string request = ledger->path + ledger::kAskSuffix;
  if (!Descriptor::open(request.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, AT_FDCWD,
                        0600))
    return fmt::format("cannot write {}: {}", request, std::strerror(errno));
  for (const Deadline deadline(kLongestWait); !deadline.passed();) {
    sleep_for(std::chrono::milliseconds(50));
    const Snapshot snapshot = observe(scope);
    const Ledger* now = running_ledger(snapshot, pid);
    if (now == nullptr) break;
    if (now->searches.answered == ledger->searches.answered) continue;
    return now->searches.outcome == ledger::Searches::Outcome::kFailed
               ? "the search failed. In a job with CUDACLEAN_LOG=info it tells why"
               : "";
  }
  unlink(request.c_str());
  return "it did not answer. It may have ended or be stopped, or a call may be keeping the GIL";
}

}  // namespace cudaclean
