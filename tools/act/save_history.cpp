#include "act/save_history.h"

#include <fmt/core.h>
#include <grp.h>

#include <csignal>

#include "history/folders.h"
#include "history/store.h"
#include "memory/why_out_of_memory.h"
#include "observe/child_process.h"
#include "observe/titles.h"
#include "render/answer.h"
#include "render/text.h"

namespace cudaclean {
namespace {

std::string in_a_child(std::chrono::nanoseconds limit, const std::function<void()>& work) {
  try {
    const ChildAnswer answer = ask_child(limit, [&](const Send& send) {
      std::signal(SIGXFSZ, SIG_IGN);
      try {
        work();
      } catch (const std::runtime_error& error) {
        send(error.what(), std::strlen(error.what()));
      }
    });
    if (answer.timed_out) return "its folder does not answer";
    return answer.crashed ? "saving it crashed" : answer.bytes;
  } catch (const std::system_error& error) {
    return error.what();
  }
}

bool become_owner_of(const Ledger& ledger) {
  return ledger.file_owner == geteuid() ||
         (setgroups(0, nullptr) == 0 && setgid(ledger.file_group) == 0 &&
          setuid(ledger.file_owner) == 0);
}

}  // namespace

Entry whole_entry_of(const Ledger& ledger) {
  constexpr size_t kMostLetters = 600;
  Entry entry = entry_of(ledger);
  if (!ledger.oom || has_worked_on(ledger, *ledger.oom)) return entry;
  const Profile profile(ledger);
  const Finding finding = explain(profile, *ledger.oom);
  const RanOut& why = std::get<RanOut>(finding.what);
  entry.ran_out_ns = ledger.unix_ns(ledger.oom->time_ns);
  entry.cause = name_of(why.cause);
  entry.reason = answer_for(finding, why).cause.substr(0, kMostLetters);
  return entry;
}

void save_to_history(const ToSave& process, const std::optional<std::string>& folder) {
  std::vector<Problem> problems;
  auto ledger = read_ledger_file(process.ledger, geteuid(), problems, Depth::kHead);
  if (ledger && ledger->has(ledger::kRanOut))
    ledger = read_ledger_file(process.ledger, geteuid(), problems);
  if (!ledger || !belongs_in_history(*ledger)) return;
  ledger->state = process.has_ended ? State::kKilled : State::kRunning;
  add_title(*ledger);
  Entry entry = whole_entry_of(*ledger);
  // The process itself has saved an end that it saw coming.
  const bool died =
      process.has_ended && !entry.exit_status && entry.exiting_ns == 0 && !entry.left_on_purpose;
  if (process.wait_status) entry.end_with(*process.wait_status);

  const HistoryStore store(own_history_folder(folder.value_or(ledger->origin.history_folder)));
  const auto old = store.find(entry.name);
  if (old) entry.command = old->command;  // a worker's launcher may be gone by now
  if (old && old->has_ended && process.has_ended) {
    if (!process.wait_status ||
        std::tie(old->exit_status, old->signal) == std::tie(entry.exit_status, entry.signal))
      return;
  }
  store.put(entry);
  if (entry.ran_out() || died) store.copy_files(*ledger);
}

std::string save_in_time(const std::vector<ToSave>& processes, std::chrono::nanoseconds limit) {
  return in_a_child(limit, [&] {
    for (const ToSave& process : processes) save_to_history(process);
  });
}

void save_ended_ledgers(const Snapshot& snapshot, std::optional<uid_t> only) {
  constexpr std::chrono::seconds kTimeForOneUser(10);
  if (history_is_off()) return;
  std::map<uid_t, std::vector<const Ledger*>> by_user;
  for (const Ledger& ledger : snapshot.ledgers) {
    if (!ledger.lives() && belongs_in_history(ledger) &&
        ledger.file_owner == only.value_or(ledger.file_owner))
      by_user[ledger.file_owner].push_back(&ledger);
  }
  for (const auto& one : by_user) {
    const std::vector<const Ledger*>& ledgers = one.second;
    if (one.first != geteuid() && geteuid() != 0) continue;
    const std::string problem = in_a_child(kTimeForOneUser, [&] {
      if (!become_owner_of(*ledgers[0])) throw std::runtime_error("we cannot act as that user");
      // Root in a container can write a ledger, and must not choose where the host's root writes.
      const auto folder = geteuid() == 0 ? std::optional(own_history_folder()) : std::nullopt;
      for (const Ledger* ledger : ledgers) {
        const ledger::Ending& ending = ledger->header.ending;
        save_to_history(
            {ledger->path, true,
             ending.how == ledger::End::kSignal ? std::optional(ending.status) : std::nullopt},
            folder);
      }
    });
    if (!problem.empty())
      tell(fmt::format("cannot keep the history of {}: {}", ledgers[0]->user, problem));
  }
}

}  // namespace cudaclean
