// Runs in every process at load. room_to_complete() and complete() run in signal handlers and vfork
// children, and allocate nothing.
#include "support/under_check.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "files.h"
#include "launchers.h"
#include "ledger_format.h"
#include "support/host_state.h"

namespace cudaclean::under_check {
namespace {

// Its value is the ledger folder, a slash, and the job's tag.
constexpr char kCheck[] = "CUDACLEAN_CHECK";
constexpr std::string_view kPreload = "LD_PRELOAD=";
constexpr size_t kMostRoom = 64U << 10;  // it is taken from the program's stack

// Copies, because a program may overwrite its environment with a title.
struct Job {
  std::string check;
  std::string shim;
  std::vector<std::string> settings;  // each NAME=VALUE
};
const Job* checked_job = nullptr;  // never freed

[[gnu::constructor]] void remember_job(int /*count*/, char** /*arguments*/, char** environment) {
  const std::string_view check = value_in(environment, kCheck);
  if (!check.starts_with('/')) return;
  const KeepErrno keep_errno;
  Dl_info self{};
  if (getauxval(AT_SECURE) != 0 || dladdr(kCheck, &self) == 0) return;
  try {
    Job job{std::string(check), self.dli_fname, {}};
    for (; *environment != nullptr; ++environment) {
      // A launcher's note is meant for one process.
      const std::string_view entry = *environment;
      if (entry.starts_with("CUDACLEAN_") && !entry.starts_with("CUDACLEAN_LAUNCHER="))
        job.settings.emplace_back(entry);
    }
    checked_job = new Job(std::move(job));
  } catch (const std::exception&) {
    return;  // check's own watch for unseen processes is left
  }
}

std::span<char* const> entries_of(char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return {environment, count};
}

// `name` ends with its "=". Of several values, the loader takes the last.
std::optional<std::string_view> last_value(std::span<char* const> entries, std::string_view name) {
  std::optional<std::string_view> value;
  for (const char* entry : entries) {
    if (std::strncmp(entry, name.data(), name.size()) == 0) value = entry + name.size();
  }
  return value;
}

bool lacks(std::span<char* const> entries, std::string_view setting) {
  return !last_value(entries, setting.substr(0, setting.find('=') + 1));
}

bool has_shim(std::string_view preloads) {
  while (!preloads.empty()) {
    for (std::string_view rest = take_until(preloads, ':'); !rest.empty();) {
      const std::string_view library = take_until(rest, ' ');
      if (library == checked_job->shim || file_name(library).starts_with("libcudaclean.so"))
        return true;
    }
  }
  return false;
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

}  // namespace

bool is_on() { return checked_job != nullptr; }

const char* first_value(const char* name) {
  if (checked_job == nullptr) return nullptr;
  for (std::string_view setting : checked_job->settings) {
    if (take_until(setting, '=') == name) return setting.empty() ? "" : setting.data();
  }
  return nullptr;
}

size_t room_to_complete(char* const* environment) {
  if (checked_job == nullptr) return 0;
  const Job& job = *checked_job;
  const auto entries = entries_of(environment);
  // Another value is that of a check inside this one, or the user's "off".
  if (last_value(entries, "CUDACLEAN_CHECK=").value_or(job.check) != job.check) return 0;
  const std::string_view preloads = last_value(entries, kPreload).value_or("");
  const auto is_lacking = [&](const std::string& setting) { return lacks(entries, setting); };
  if (has_shim(preloads) && std::ranges::none_of(job.settings, is_lacking)) return 0;
  const size_t bytes = (entries.size() + job.settings.size() + 2) * sizeof(char*) +
                       kPreload.size() + preloads.size() + job.shim.size() + 2;
  // After a chroot or a change of user, the loader would complain of a file that it cannot read.
  const KeepErrno keep_errno;
  return bytes <= kMostRoom && access(job.shim.c_str(), R_OK) == 0 ? bytes : 0;
}

char* const* complete(char* const* environment, void* room, size_t bytes) {
  const Job& job = *checked_job;
  const auto entries = entries_of(environment);
  const std::string_view preloads = last_value(entries, kPreload).value_or("");
  const size_t slots = entries.size() + job.settings.size() + 2;
  // Another thread may have added to it meanwhile.
  if (slots * sizeof(char*) + kPreload.size() + preloads.size() + job.shim.size() + 2 > bytes)
    return environment;
  auto** all = static_cast<char**>(room);
  char** end = std::remove_copy_if(entries.begin(), entries.end(), all, [](const char* entry) {
    return std::string_view(entry).starts_with(kPreload);
  });
  char* text = *end++ = reinterpret_cast<char*>(all + slots);
  const auto append = [&](std::string_view part) { text += part.copy(text, part.size()); };
  append(kPreload);
  append(preloads);
  if (!has_shim(preloads)) {
    append(preloads.empty() ? "" : ":");
    append(job.shim);
  }
  *text = '\0';
  for (const std::string& setting : job.settings) {
    if (lacks(entries, setting)) *end++ = const_cast<char*>(setting.c_str());
  }
  *end = nullptr;
  return all;
}

char* command_with_shim(const char* command) noexcept {
  constexpr size_t kLongestArgument = 128U << 10;
  char* const* own = environ;
  const size_t bytes = command != nullptr ? room_to_complete(own) : 0;
  if (bytes == 0) return nullptr;
  const KeepErrno keep_errno;
  try {
    std::vector<char*> room(bytes / sizeof(char*) + 1);
    const auto before = entries_of(own);
    std::string text;
    for (const char* entry : entries_of(complete(own, static_cast<void*>(room.data()), bytes))) {
      if (std::ranges::count(before, entry) == 0) text += "export " + shell_word(entry) + "; ";
    }
    // A second shell, which has the shim, also sees what the command does to its environment.
    text += "exec /bin/sh -c " + shell_word(command) + " sh";
    return text.size() < kLongestArgument ? strdup(text.c_str()) : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void tell_if_out_of_sight(const std::string& folder, const std::string& job) {
  if (checked_job == nullptr) return;
  const auto is_there = [](const std::string& job_path) {
    return access((job_path + ledger::kKeepSuffix).c_str(), F_OK) == 0;
  };
  const std::string& check = checked_job->check;
  const std::string tag(file_name(check));
  if (!is_there(check) || (job.starts_with(tag) && is_there(folder + "/" + tag))) return;
  const std::string line = std::string("\"") + program_invocation_short_name + "\" (pid " +
                           std::to_string(getpid()) +
                           ") used CUDA with a CUDACLEAN_DIR or CUDACLEAN_JOB of its own, so it "
                           "was not judged. Leave both as check sets them\n";
  const Descriptor file = Descriptor::open((check + ledger::kLostSuffix).c_str(),
                                           O_WRONLY | O_CREAT | O_APPEND, AT_FDCWD, 0600);
  [[maybe_unused]] const ssize_t written = write(file.get(), line.data(), line.size());
}

}  // namespace cudaclean::under_check
