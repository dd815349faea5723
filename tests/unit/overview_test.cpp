#include "diagnose/overview.h"

#include <gtest/gtest.h>

#include "machine.h"

namespace cudaclean {
namespace {

struct ListedJob : Machine {
  static constexpr uint64_t kCharged = 900U << 20;
  Task& task = trainer(10, kShell);
  Process& process = ledger(task);

  ListedJob() {
    nvml_pids_are_ours = task.listed_by_nvml = true;
    nvml.gpus[0].uuid = "GPU-a";
    nvml.gpus[0].clients = {{10, kCharged}};
    task.user = process.user = "vision";
    process.gpus.push_back({0, "GPU-a", "", 0, 800U << 20, 800U << 20, 0, {}});
  }

  uint64_t total() const {
    const std::vector<Holder> holders = judge_holders(*this);
    return totals_by_user(overview_of(*this, holders, {&process})).at(0).bytes;
  }
};

TEST(Overview, CountsAJobOnceIfOnlyItsLedgerCanBeRead) {
  ListedJob machine;
  machine.task.hidden = true;
  machine.task.mapped_ledgers.clear();
  EXPECT_EQ(machine.total(), ListedJob::kCharged);
  const std::vector<Holder> holders = judge_holders(machine);
  EXPECT_TRUE(overview_of(machine, holders, {&machine.process}).without_memory.empty());
}

TEST(Overview, CountsAJobOnAMigInstanceOnce) {
  ListedJob machine;
  machine.process.gpus[0].uuid = "MIG-b";
  EXPECT_EQ(machine.total(), ListedJob::kCharged);
}

}  // namespace
}  // namespace cudaclean
