#include "history/jobs.h"

#include <gmock/gmock.h>

namespace cudaclean {
namespace {

using ledger::Role;
using Pids = std::vector<std::vector<int>>;

struct Life {
  int pid;
  uint64_t from;
  uint64_t to;
  int status = 0;
  Role role = Role::kNone;  // to pid 1
  std::string group{};
  std::string tag{};
  uid_t user = 0;
  uint64_t ran_out = 0;
};

Pids grouped(const std::vector<Life>& lives) {
  std::vector<Entry> entries;
  for (const Life& life : lives) {
    Entry& entry = entries.emplace_back();
    entry.pid = life.pid;
    entry.uid = life.user;
    entry.started_ns = life.from;
    entry.seen_ns = life.to;
    entry.has_ended = true;
    entry.exit_status = life.status;
    entry.launcher = {1, life.role, 0, 0};
    entry.origin.group = life.group;
    entry.job = life.tag;
    entry.ran_out_ns = life.ran_out;
    entry.cause = life.ran_out != 0 ? "leak" : "";
  }
  Pids all;
  for (const PastJob& job : jobs_of(entries)) {
    all.emplace_back();
    for (const Entry* entry : job.processes) all.back().push_back(entry->pid);
  }
  return all;
}

TEST(Jobs, UnrelatedProcessesAreJobsOfTheirOwnAndTheLatestComesFirst) {
  EXPECT_EQ(grouped({{2, 0, 5}, {3, 1, 9, 0, Role::kChild}, {4, 1, 7, 0, Role::kChild}}),
            (Pids{{3}, {4}, {2}}));
}

TEST(Jobs, APortOrAShellJoinsOnlyRanksThatRanTogether) {
  for (const auto& [role, group] : {std::pair(Role::kRank, ""), {Role::kNone, "29500@node"}}) {
    EXPECT_EQ(grouped({{2, 0, 5, 0, role, group},
                       {3, 1, 2, 0, role, group},
                       {4, 4, 6, 0, role, group},
                       {5, 7, 9, 0, role, group}}),
              (Pids{{5}, {2, 3, 4}}));
  }
}

TEST(Jobs, APoolOrATagJoinsProcessesThatRanInTurn) {
  EXPECT_EQ(
      grouped({{1, 0, 9}, {2, 1, 2, 0, Role::kSpawnedWorker}, {3, 3, 4, 0, Role::kForkedWorker}}),
      (Pids{{1, 2, 3}}));
  EXPECT_EQ(grouped({{2, 1, 2, 0, Role::kNone, "", "a"}, {3, 3, 4, 0, Role::kNone, "", "a"}}),
            (Pids{{2, 3}}));
}

TEST(Jobs, NoUserCanJoinAnothersJob) {
  EXPECT_EQ(grouped({{2, 0, 5, 0, Role::kRank, "g", "a"}, {3, 0, 6, 1, Role::kRank, "g", "a", 7}}),
            (Pids{{3}, {2}}));
}

TEST(Jobs, RunningOutCountsFromTheFailureAndNotFromTheSlowExit) {
  EXPECT_EQ(grouped({{2, 0, 3, 0, Role::kRank},
                     {3, 0, 6, 1, Role::kRank},
                     {4, 0, 9, 1, Role::kRank, "", "", 0, 5}}),
            (Pids{{4, 3, 2}}));
}

}  // namespace
}  // namespace cudaclean
