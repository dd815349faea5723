#include <gtest/gtest.h>

#include <filesystem>

#include "ledger/writer.h"
#include "ledger_folder.h"

namespace cudaclean::ledger {
namespace {

using std::filesystem::exists;
constexpr uint64_t kDayNs = 86'400'000'000'000;

class LedgerFolder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(path_.data()), nullptr); }
  ~LedgerFolder() override { std::filesystem::remove_all(path_); }

  // Its process counts as running for as long as the result lives.
  std::unique_ptr<File> running(uint64_t days_old, const std::string& job = "") const {
    Header header = describe_this_process(job);
    header.created_unix_ns -= days_old * kDayNs;
    return std::make_unique<File>(path_, header);
  }
  std::string ended(uint64_t days_old, const std::string& job = "") const {
    return running(days_old, job)->path();
  }
  void prune_to(const Retention& retention) const {
    std::string problem;
    prune(open_folder(path_, problem), retention);
  }

  std::string path_ = testing::TempDir() + "ledgers-XXXXXX";
};

TEST_F(LedgerFolder, TheOldestEndedGoFirstUntilTheRestFit) {
  const std::string middle = ended(2);
  const std::string oldest = ended(3);
  const std::string newest = ended(1);
  prune_to({.bytes = 2 * std::filesystem::file_size(newest)});
  EXPECT_FALSE(exists(oldest));
  EXPECT_TRUE(exists(middle));
  EXPECT_TRUE(exists(newest));
}

TEST_F(LedgerFolder, TheNewestAndTheRunningStayWhateverTheirSize) {
  const auto live = running(30);
  const std::string newest = ended(1);
  prune_to({.bytes = 0});
  EXPECT_TRUE(exists(live->path()));
  EXPECT_TRUE(exists(newest));
}

TEST_F(LedgerFolder, AgeCountsFromTheLastSignOfLife) {
  const std::string stale = ended(30);
  auto long_lived = running(30);
  long_lived->header().ending.seen_ns += 29 * kDayNs;
  const std::string fresh = std::exchange(long_lived, nullptr)->path();
  for (const std::string& file : {stale, fresh}) {
    std::filesystem::last_write_time(
        file, std::filesystem::last_write_time(file) - std::chrono::days(30));
  }
  prune_to({});
  EXPECT_FALSE(exists(stale));
  EXPECT_TRUE(exists(fresh));
}

TEST_F(LedgerFolder, AJobKeepsItsLedgersWhileItsKeepFileIsLocked) {
  const std::string kept = ended(3, "job");
  ended(1);
  const std::string keep = path_ + "/job.keep";
  Descriptor file = Descriptor::open(keep.c_str(), O_RDWR | O_CREAT, AT_FDCWD, 0600);
  struct flock lock {};
  lock.l_type = F_WRLCK;
  ASSERT_EQ(fcntl(file.get(), F_OFD_SETLK, &lock), 0);
  prune_to({.bytes = 0});
  EXPECT_TRUE(exists(kept));
  file = Descriptor();
  prune_to({.bytes = 0});
  EXPECT_FALSE(exists(kept));
  EXPECT_TRUE(exists(keep));
}

}  // namespace
}  // namespace cudaclean::ledger
