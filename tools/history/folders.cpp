#include "history/folders.h"

#include <fmt/core.h>
#include <pwd.h>

#include <filesystem>
#include <set>

#include "history_place.h"
#include "observe/processes.h"
#include "observe/regular_file.h"
#include "observe/rights.h"
#include "units.h"

namespace cudaclean {
namespace {

constexpr uid_t kNobody = 65534;

std::string chosen_history_folder() {
  const char* folder = std::getenv("CUDACLEAN_HISTORY");
  return folder != nullptr ? folder : "";
}

std::string default_folder_of(uid_t user) {
  const passwd* account = getpwuid(user);
  return account != nullptr ? history_below_home(account->pw_dir) : "";
}

gid_t group_of(uid_t user) {
  const passwd* account = getpwuid(user);
  return account != nullptr ? account->pw_gid : kNobody;
}

// Of the folder or, until it is made, of the nearest one above it.
uid_t owner_of_place(std::filesystem::path path) {
  struct stat status {};
  while (stat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  return status.st_uid;
}

// A directory service may not list its users, so those with ledgers or a home here count too.
std::set<uid_t> known_users() {
  std::set<uid_t> users;
  while (const passwd* account = getpwent()) users.insert(account->pw_uid);
  endpwent();
  for (const char* place : {"/dev/shm", "/home"}) {
    const Descriptor folder = Descriptor::open(place, O_RDONLY | O_DIRECTORY);
    for_each_entry(folder, [&](const char* name) {
      if (struct stat status{}; fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        users.insert(status.st_uid);
    });
  }
  return users;
}

}  // namespace

bool history_is_off() { return is_off(normalized(chosen_history_folder())); }

std::string own_history_folder(std::optional<std::string> wanted) {
  if (!wanted) wanted = history_folder_for(chosen_history_folder());
  const bool is_anothers = geteuid() == 0 && !wanted->empty() && wanted == history_folder_for("") &&
                           owner_of_place(*wanted) != 0;
  return wanted->empty() || is_anothers ? default_folder_of(geteuid()) : *wanted;
}

std::vector<HistoryFolder> history_folders(std::optional<uid_t> only) {
  if (history_is_off()) return {};
  if (const std::string chosen = chosen_history_folder(); !chosen.empty()) {
    const uid_t owner = geteuid() == 0 ? owner_of_place(chosen) : geteuid();
    return {{chosen, owner, group_of(owner)}};
  }
  std::vector<HistoryFolder> folders{{own_history_folder(), geteuid(), getegid()}};
  if (geteuid() != 0) return folders;
  for (const uid_t user : only ? std::set{*only} : known_users()) {
    if (user != 0) folders.push_back({default_folder_of(user), user, group_of(user)});
  }
  return folders;
}

bool is_entry_name(std::string_view file) {
  std::string_view rest = file;
  const auto pid = leading_number(take_until(rest, '-'));
  return file == fmt::format("{}-{}{}", pid, leading_number(rest), kEntrySuffix);
}

std::optional<Entry> read_entry(const Descriptor& folder, uid_t owner, const std::string& name) {
  struct stat status {};
  const Descriptor file =
      open_regular_file((name + kEntrySuffix).c_str(), status, folder.get(), O_NOFOLLOW);
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file)
    throw std::runtime_error(errno == EINVAL ? "it is not a regular file" : std::strerror(errno));
  if (status.st_uid != owner) throw std::runtime_error("it does not belong to the folder's owner");
  if (status.st_size > off_t{kMostEntryBytes})
    throw std::runtime_error("it is larger than the 16 KiB allowed");
  std::string text(static_cast<size_t>(status.st_size), '\0');
  if (read(file.get(), text.data(), text.size()) != std::ssize(text))
    throw std::runtime_error("it could not be read whole");
  Entry entry = parse_entry(text);
  entry.name = name;
  entry.file_bytes = text.size();
  entry.uid = owner;
  return entry;
}

void read_history(const HistoryFolder& place, std::optional<int> pid, std::vector<Entry>& entries,
                  std::vector<Problem>& problems) {
  constexpr size_t kMostRead = 2 * kMostEntries;
  constexpr size_t kMostBytes = 64U << 20;
  constexpr size_t kMostProblems = 5;
  const bool is_ours = place.user == geteuid();
  const WithRightsOf rights(place.user, place.group);
  const Descriptor folder = Descriptor::open(place.path.c_str(), O_RDONLY | O_DIRECTORY);
  if (!folder && errno != ENOENT && is_ours)
    problems.push_back({place.path, std::string("cannot read this folder: ") + strerror(errno)});
  // Several accounts may have one home.
  struct stat status {};
  if (rights.failed() || !folder || fstat(folder.get(), &status) != 0 ||
      (status.st_uid != place.user && !is_ours))
    return;
  const std::string user = user_name(status.st_uid);
  size_t seen = 0;
  size_t bytes = 0;
  size_t damaged = 0;
  for_each_entry(folder, [&](const std::string& file) {
    if (!is_entry_name(file) || (pid && leading_number<int>(file) != pid) || ++seen > kMostRead ||
        bytes > kMostBytes)
      return;
    try {
      if (auto entry = read_entry(folder, status.st_uid, file.substr(0, file.rfind('.')))) {
        bytes += entry->file_bytes;
        entry->user = user;
        entry->saved_in = place.path;
        entries.push_back(std::move(*entry));
      }
    } catch (const std::runtime_error& error) {
      if (++damaged <= kMostProblems)
        problems.push_back({place.path + "/" + file, std::string("skipped: ") + error.what()});
    }
  });
  if (damaged > kMostProblems)
    problems.push_back({place.path, fmt::format("skipped {} more", damaged - kMostProblems)});
  if (seen > kMostRead || bytes > kMostBytes)
    problems.push_back({place.path, "skipped what is past 40,000 entries or 64 MiB"});
}

std::optional<Ledger> read_saved_ledger(const Entry& entry, std::vector<Problem>& problems) {
  if (entry.saved_in.empty()) return std::nullopt;
  const WithRightsOf rights(entry.uid, group_of(entry.uid));
  if (rights.failed()) return std::nullopt;
  std::optional<Ledger> ledger = read_ledger_file(
      entry.saved_in + kCopiesFolder + "/" + entry.name + ledger::kSuffix, entry.uid, problems);
  if (!ledger) return ledger;
  ledger->is_saved = true;
  ledger->user = entry.user;
  if (entry.command != ledger->command()) ledger->workers_title = entry.command;
  ledger::Ending& ending = ledger->header.ending;
  ending.seen_ns = ledger->header.created_ns + (entry.seen_ns - ledger->header.created_unix_ns);
  if (entry.signal || entry.exit_status) {
    ending.how = entry.signal ? ledger::End::kSignal : ledger::End::kExit;
    ending.status = entry.signal.value_or(entry.exit_status.value_or(0));
  }
  ledger->state = entry.exit_status ? State::kExited : State::kKilled;
  return ledger;
}

}  // namespace cudaclean
