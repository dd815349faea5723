// How launchers and their workers are known. Nothing here allocates.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cudaclean {

using Words = const char* const*;  // a null-terminated list: arguments, or an environment

enum class Program {
  kOther,
  kShell,       // passes a chain on only if a launcher runs it
  kWrapper,     // exists only to run its child
  kPoolWorker,  // of multiprocessing or loky
  kForkServer,  // forks multiprocessing's workers, which keep its arguments
};

Program program_of(Words arguments);

constexpr bool is_of_pool(Program program) {
  return program == Program::kPoolWorker || program == Program::kForkServer;
}

// Empty if it is not set.
std::string_view value_in(Words environment, std::string_view name);

// The values of the variables by which launchers tell their ranks apart.
class RankVariables {
 public:
  constexpr RankVariables() = default;
  explicit RankVariables(Words environment);

  // Takes one variable's new value. Other names, and an empty value, change nothing.
  void set(std::string_view name, std::string_view value, bool overwrite = true);

  bool any() const { return has_other_than({}); }
  // Whether some are not the starter's own, and so were given to this process alone.
  bool has_other_than(const RankVariables& starters) const;
  // torchrun sets all of its variables, where a user sets one, as PyTorch's @record asks.
  bool is_from_torchrun(const RankVariables& starters) const;

 private:
  enum Index { kRank, kLastGeneral = 4, kRunId, kErrorFile, kRestartCount, kWorldSize };
  static constexpr std::array<std::string_view, kWorldSize + 1> kNames = {
      "RANK",
      "LOCAL_RANK",
      "PMI_RANK",
      "PMIX_RANK",
      "OMPI_COMM_WORLD_RANK",
      "TORCHELASTIC_RUN_ID",
      "TORCHELASTIC_ERROR_FILE",
      "TORCHELASTIC_RESTART_COUNT",
      "WORLD_SIZE"};
  size_t hash_at(size_t index) const;
  bool differs(const RankVariables& starters, size_t index) const;

  std::array<size_t, kNames.size()> hashes_{};  // 0 where it is not set
};

// Set by the launchers that never leave a rank running on purpose, and not by hand.
inline constexpr std::string_view kAwaitedRankVariables[] = {"TORCHELASTIC_RESTART_COUNT",
                                                             "OMPI_COMM_WORLD_RANK"};

}  // namespace cudaclean
