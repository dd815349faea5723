#include "history/entry.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "proc_text.h"

namespace cudaclean {
namespace {

// One list serves the writer and the reader.
template <class AnEntry, class Visit>
void for_each_field(AnEntry& entry, Visit visit) {
  visit("pid", entry.pid);
  visit("start_ticks", entry.start_ticks);
  visit("pid_namespace", entry.pid_namespace);
  visit("boot_id", entry.boot_id);
  visit("command", entry.command);
  visit("host", entry.origin.host);
  visit("slurm_job", entry.origin.slurm_job);
  visit("group", entry.origin.group);
  visit("rank", entry.origin.rank);
  visit("job", entry.job);
  visit("launcher_pid", entry.launcher.pid);
  visit("launcher_start_ticks", entry.launcher.start_ticks);
  visit("launcher_role", entry.launcher.role);
  visit("started_ns", entry.started_ns);
  visit("seen_ns", entry.seen_ns);
  visit("exiting_ns", entry.exiting_ns);
  visit("has_ended", entry.has_ended);
  visit("left_on_purpose", entry.left_on_purpose);
  visit("exit_status", entry.exit_status);
  visit("signal", entry.signal);
  visit("peak_bytes", entry.peak_bytes);
  visit("ran_out_ns", entry.ran_out_ns);
  visit("cause", entry.cause);
  visit("reason", entry.reason);
}

template <class Value>
constexpr bool kIsOptional = std::is_same_v<std::decay_t<Value>, std::optional<int>>;

}  // namespace

void Entry::end_with(int wait_status) {
  has_ended = true;
  signal = WIFSIGNALED(wait_status) ? std::optional(WTERMSIG(wait_status)) : std::nullopt;
  exit_status = signal ? std::nullopt : std::optional(WEXITSTATUS(wait_status));
}

bool belongs_in_history(const Ledger& ledger) {
  return !ledger.has(ledger::kHistoryOff) && !ledger.has(ledger::kCudaAfterFork);
}

std::string name_of_entry(const Ledger& ledger) {
  return fmt::format("{}-{}", ledger.header.owner.pid, ledger.header.created_ns);
}

Entry entry_of(const Ledger& ledger) {
  const ledger::Header& header = ledger.header;
  const ledger::Ending& ending = header.ending;
  Entry entry;
  entry.name = name_of_entry(ledger);
  entry.uid = ledger.file_owner;
  entry.user = ledger.user;
  entry.pid = header.owner.pid;
  entry.start_ticks = header.owner.start_ticks;
  entry.pid_namespace = header.owner.pid_namespace;
  entry.boot_id = header.owner.boot_id;
  entry.command = ledger.title();
  entry.origin = ledger.origin;
  entry.job = header.job;
  entry.launcher = header.launcher;
  // From its own start, and not CUDA's: the ranks of a job then run at the same time.
  entry.started_ns = ledger.unix_ns(
      entry.start_ticks != 0 ? std::min(ticks_to_ns(entry.start_ticks), header.created_ns)
                             : header.created_ns);
  entry.seen_ns = ledger.unix_ns(ending.seen_ns);
  entry.exiting_ns = ending.exiting_ns != 0 ? ledger.unix_ns(ending.exiting_ns) : 0;
  entry.has_ended = !ledger.lives() || ending.how != ledger::End::kNone;
  entry.left_on_purpose = ledger.has(ledger::kLeftOnPurpose);
  entry.exit_status = ledger.exit_status();
  if (ending.how == ledger::End::kSignal) entry.signal = ending.status;
  entry.peak_bytes = ledger.total().peak_bytes;
  return entry;
}

std::string entry_text(const Entry& entry) {
  nlohmann::json top{{"version", kHistoryVersion}};
  for_each_field(entry, [&]<class Value>(const char* name, const Value& value) {
    if constexpr (kIsOptional<Value>) {
      if (value) top[name] = *value;
    } else {
      top[name] = value;
    }
  });
  return top.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Entry parse_entry(std::string_view text) {
  const auto top = nlohmann::json::parse(text, nullptr, false);
  if (!top.is_object() || !top.contains("version") || !top["version"].is_number_unsigned())
    throw std::runtime_error("it is no entry of a history");
  if (top["version"] != kHistoryVersion) {
    throw std::runtime_error(fmt::format("it has format {}, and this cudaclean reads format {}",
                                         top["version"].dump(), kHistoryVersion));
  }
  Entry entry;
  for_each_field(entry, [&]<class Value>(const char* name, Value& value) {
    const auto found = top.find(name);
    if (found == top.end()) return;
    const bool fits = std::is_same_v<Value, std::string> ? found->is_string()
                      : std::is_same_v<Value, bool>      ? found->is_boolean()
                                                         : found->is_number_integer();
    if (!fits) throw std::runtime_error(fmt::format("its \"{}\" is not valid", name));
    if constexpr (kIsOptional<Value>) {
      value = found->get<int>();
    } else {
      found->get_to(value);
    }
  });
  if (entry.pid <= 0) throw std::runtime_error("its \"pid\" is not valid");
  return entry;
}

}  // namespace cudaclean
