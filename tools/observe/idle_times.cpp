#include "observe/idle_times.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "clock.h"
#include "ledger_folder.h"
#include "observe/ledger_folders.h"
#include "observe/regular_file.h"
#include "process_notes.h"

namespace cudaclean {
namespace {

constexpr std::chrono::minutes kLongestGap(10);

// A user's ledger folder is closed to the others, so by default the file lies beside those.
std::string idle_file_of(uid_t user) {
  const char* chosen = chosen_ledger_folder();
  return fmt::format("{}/cudaclean.idle-{}", chosen != nullptr ? chosen : "/dev/shm", user);
}

}  // namespace

// Each line has a process, its GPU, when it was first seen idle there, and when last.
IdleTimes read_idle_times() {
  IdleTimes times;
  for (const uid_t author : {uid_t{0}, geteuid()}) {
    struct stat status {};
    const Descriptor file =
        open_regular_file(idle_file_of(author).c_str(), status, AT_FDCWD, O_NOFOLLOW);
    if (!file || status.st_uid != author || status.st_nlink > 1) continue;
    char buffer[4096];
    for_each_line(file, buffer, [&](std::string_view line) {
      ProcessOnGpu place;
      uint64_t since_ns = 0;
      uint64_t looked_ns = 0;
      if (parse_fields(line, place.pid, place.start_ticks, place.gpu, since_ns, looked_ns) &&
          looked_ns <= now_ns() && now_ns() < after(looked_ns, kLongestGap))
        times.emplace(place, since_ns);
    });
  }
  return times;
}

void write_idle_times(const IdleTimes& times) {
  const std::string path = idle_file_of(geteuid());
  if (times.empty()) return static_cast<void>(unlink(path.c_str()));
  std::string text;
  for (const auto& [place, since_ns] : times) {
    text += text_of_fields(place.pid, place.start_ticks, place.gpu, since_ns, now_ns()).c_str();
    text += '\n';
  }
  if (const char* chosen = chosen_ledger_folder()) ledger::open_own_folder(chosen);
  // Anyone may have left a link under that name, which a rename replaces and does not follow.
  std::string draft = path + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (file && (fchmod(file.get(), 0644) != 0 ||
               write(file.get(), text.data(), text.size()) != std::ssize(text) ||
               std::rename(draft.c_str(), path.c_str()) != 0))
    unlink(draft.c_str());
}

}  // namespace cudaclean
