#include "history/store.h"

#include <fmt/core.h>

#include <filesystem>
#include <random>

#include "clock.h"
#include "history/folders.h"
#include "ledger_folder.h"
#include "observe/regular_file.h"

namespace cudaclean {
namespace {

constexpr std::chrono::days kHistoryAge(90);
constexpr char kDraftSuffix[] = ".new";
constexpr uint64_t kMostBytesOfCopies = 256U << 20;
constexpr uint32_t kMostBytesOfOneCopy = 32U << 20;

[[noreturn]] void cannot_write_in(const std::string& folder, const std::string& why) {
  throw std::runtime_error(fmt::format("cannot write in {} ({})", folder, why));
}

Descriptor make_private_folder(const std::string& path) {
  umask(077);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) cannot_write_in(path, error.message());
  std::string problem;
  Descriptor folder = ledger::open_folder(path, problem);
  if (!folder) cannot_write_in(path, problem);
  return folder;
}

// Readers see the old file or the new one. Nothing is synced: the job may be waiting.
void replace_file(const Descriptor& folder, const std::string& path, const std::string& name,
                  std::string_view content) {
  const std::string draft = name + kDraftSuffix;
  Descriptor file = Descriptor::open(
      draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK, folder.get(), 0600);
  // NFS tells of a full quota only at the close.
  if (file && write_all(file.get(), content) && close(file.release()) == 0 &&
      renameat(folder.get(), draft.c_str(), folder.get(), name.c_str()) == 0)
    return;
  const std::string why = std::strerror(errno);
  unlinkat(folder.get(), draft.c_str(), 0);
  cannot_write_in(path, why);
}

// Empty if the file is gone or too large. Other threads of the job may be changing it.
std::string still_copy_of(const std::string& path) {
  constexpr int kMostAttempts = 5;
  struct stat status {};
  const Descriptor file = open_regular_file(path.c_str(), status, AT_FDCWD, O_NOFOLLOW);
  std::string content;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    ledger::Header before{};
    ledger::Header after{};
    if (pread(file.get(), &before, sizeof before, 0) != sizeof before ||
        before.used < sizeof before || before.used > kMostBytesOfOneCopy)
      return {};
    content.resize(before.used);
    if (pread(file.get(), content.data(), content.size(), 0) != std::ssize(content)) return {};
    std::memcpy(content.data(), &before, sizeof before);
    if (pread(file.get(), &after, sizeof after, 0) > 0 && after.sequence == before.sequence) break;
  }
  return content;
}

}  // namespace

HistoryStore::HistoryStore(std::string path) : path_(std::move(path)) {
  if (path_.empty()) throw std::runtime_error("this user has no home folder");
  folder_ = make_private_folder(path_);
}

std::optional<Entry> HistoryStore::find(const std::string& name) const {
  try {
    return read_entry(folder_, geteuid(), name);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void HistoryStore::put(const Entry& entry) const {
  const std::string file = entry.name + kEntrySuffix;
  const bool is_new = faccessat(folder_.get(), file.c_str(), F_OK, 0) != 0;
  replace_file(folder_, path_, file, entry_text(entry));
  if (is_new) prune();
}

void HistoryStore::copy_files(const Ledger& ledger) const {
  const std::string path = path_ + kCopiesFolder;
  const Descriptor folder = make_private_folder(path);
  const std::string name = name_of_entry(ledger);
  const std::string own = still_copy_of(ledger.path);
  if (own.empty()) return;
  if (const std::string tensors = still_copy_of(ledger::tensor_file_of(ledger.path));
      !tensors.empty())
    replace_file(folder, path, name + ledger::kTensorSuffix, tensors);
  replace_file(folder, path, name + ledger::kSuffix, own);
  ledger::prune(folder, {kHistoryAge, kMostBytesOfCopies});
}

// It looks at every entry, so in a large folder only one new entry in many does it. That one does
// what it can in a short time: on NFS a look takes a millisecond, and the job may be waiting.
void HistoryStore::prune() const {
  constexpr off_t kSmallFolderBytes = 16 << 10;
  constexpr unsigned kOneIn = 32;
  struct stat status {};
  if (fstat(folder_.get(), &status) != 0 ||
      (status.st_size > kSmallFolderBytes && std::random_device()() % kOneIn != 0))
    return;
  std::vector<std::string> files;
  for_each_entry(Descriptor::open(".", O_RDONLY | O_DIRECTORY, folder_.get()),
                 [&](std::string_view file) {
                   const size_t extra = file.ends_with(kDraftSuffix) ? strlen(kDraftSuffix) : 0;
                   if (is_entry_name(file.substr(0, file.size() - extra))) files.emplace_back(file);
                 });
  std::ranges::shuffle(files, std::minstd_rand(std::random_device()()));
  const Deadline deadline(std::chrono::milliseconds(300));
  std::vector<std::pair<uint64_t, const std::string*>> by_age;
  for (const std::string& file : files) {
    if (deadline.passed()) break;
    if (fstatat(folder_.get(), file.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
      by_age.emplace_back(to_ns(status.st_mtim), &file);
  }
  std::ranges::sort(by_age);
  const Deadline to_remove(std::chrono::milliseconds(300));
  size_t left = files.size();
  for (const auto& [saved_ns, file] : std::span(by_age)) {
    const bool is_young = after(saved_ns, kHistoryAge) > clock_ns(CLOCK_REALTIME);
    if ((is_young && left <= kMostEntries) || to_remove.passed()) break;
    unlinkat(folder_.get(), file->c_str(), 0);
    --left;
  }
  ledger::prune(Descriptor::open((path_ + kCopiesFolder).c_str(), O_RDONLY | O_DIRECTORY),
                {kHistoryAge, kMostBytesOfCopies});
}

}  // namespace cudaclean
