#include "tracking/failure_message.h"

#include "support/log.h"
#include "support/settings.h"
#include "tracking/ask_tools.h"
#include "tracking/limit.h"
#include "units.h"

namespace cudaclean::tracking {
namespace {

using ledger::OutOfMemory;

std::string request_in_words(const OutOfMemory& oom) {
  const uint64_t asked = oom.asked_bytes;
  std::string text = "pid " + std::to_string(getpid()) + " asked for " +
                     (asked == 0 ? "a context" : format_size(asked)) +
                     " on cuda:" + std::to_string(oom.gpu);
  const uint64_t room = has_limit() ? room_under_limit(oom.gpu) : ledger::kUnknownBytes;
  if (has_limit() && asked != 0 && room < oom.free_bytes) {
    text += ", where CUDACLEAN_LIMIT leaves it " + format_size(room) + " of " +
            format_size(oom.limit_bytes);
  } else if (oom.free_bytes != ledger::kUnknownBytes) {
    text += ", which has " + format_size(oom.free_bytes) + " free of " +
            format_size(own_tracker()->writer.header().gpus[oom.gpu].total_bytes);
  }
  return text + ". It holds " + format_size(oom.own_bytes) + " there.\n";
}

// Few enough to fit their field, and to leave the rest of the message room in the log's buffer.
std::string whole_lines(std::string_view text) {
  return std::string(text.substr(0, text.rfind('\n', sizeof(OutOfMemory::others) - 2) + 1));
}

}  // namespace

// The tools give the cause and the details at once, and both again when they know the other
// holders.
void tell_of(const OutOfMemory& oom, tensors::Tables& tables, std::chrono::nanoseconds time) {
  if (!settings().shows_warnings) return;
  const NoCancel no_cancel;
  const std::string pid = std::to_string(getpid());
  const Answer answer = ask_tools({"oom", "--in-parts", "--pid", pid}, time);
  std::string_view rest = answer.text;
  const auto part = [&] { return take_until(rest, '\f'); };
  std::string cause = whole_lines(part());
  std::string details = whole_lines(part());
  if (answer.complete) {
    cause = whole_lines(part());
    details = whole_lines(part());
    const std::string others = whole_lines(part());
    tables.note_other_holders({others, part(), leading_number(part()), part()});
  } else {
    details += "  For its lines and the other holders, run: cudaclean oom --pid " + pid + "\n";
  }
  log::warn(
      "%s%s%s  The program may recover: some try large sizes on purpose. To see this again: "
      "cudaclean oom --pid %s",
      cause.empty() ? "out of memory: " : (cause + "  ").c_str(), request_in_words(oom).c_str(),
      details.c_str(), pid.c_str());
}

void tell_of_keeper() {
  if (!settings().shows_warnings) return;
  const NoCancel no_cancel;
  const Answer answer = ask_tools({"oom", "--if-kept", "--pid", std::to_string(getpid())},
                                  settings().explain_deadline);
  const std::string text = whole_lines(answer.text);
  if (answer.complete && !text.empty()) log::warn("%s", text.substr(0, text.size() - 1).c_str());
}

}  // namespace cudaclean::tracking
