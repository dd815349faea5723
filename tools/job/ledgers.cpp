#include "job/ledgers.h"

#include <sys/stat.h>

#include <filesystem>
#include <stdexcept>

#include "ledger_folder.h"
#include "observe/ledger_folders.h"

namespace cudaclean {

JobLedgers::JobLedgers(std::string tag)
    : tag_(std::move(tag)), path_(std::filesystem::absolute(own_ledger_folder())) {
  std::string problem;
  folder_ = ledger::open_folder(path_, problem);
  if (folder_) {
    keep_ = Descriptor::open((tag_ + ledger::kKeepSuffix).c_str(), O_RDWR | O_CREAT | O_EXCL,
                             folder_.get(), 0600);
    // A kernel with no such locks, as an old gVisor, has no ledger removed within an hour.
    if (keep_ && (ledger::take_lock(keep_) || errno == EINVAL)) return;
    problem = std::strerror(errno);
  }
  throw std::runtime_error("cannot keep ledgers in " + path_ + " (" + problem +
                           "). Set CUDACLEAN_DIR to a folder of your own");
}

JobLedgers::~JobLedgers() {
  for (const char* suffix : {ledger::kKeepSuffix, ledger::kLostSuffix}) {
    unlinkat(folder_.get(), (tag_ + suffix).c_str(), 0);
  }
}

bool JobLedgers::one_is_missing() const {
  return faccessat(folder_.get(), (tag_ + ledger::kLostSuffix).c_str(), F_OK, 0) == 0;
}

bool JobLedgers::were_removed() const {
  struct stat status {};
  return fstat(keep_.get(), &status) != 0 || status.st_nlink == 0;
}

}  // namespace cudaclean
